// act_and_mul on a GPU: T(T(act(x)) * up).
#pragma once

#include "rows/activation.h"
#include "rows/gpu/chain.cuh"

namespace rt::builtin {

template <typename Spec>
class ActAndMul : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Row;
  using typename Base::T;

 public:
  using Base::Base;

  RT_FN static void apply(const typename Base::Params& params, typename Base::Rows& rows, Step /*step*/) {
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      Vector& gate = rows[0].vectors[v];
      Vector up = rows[Spec::up_input].vectors[v];
      if constexpr (Spec::clamps) {
        const Vector limit = packed::splat<T>(params.act_and_mul.clamp);
        gate = packed::at_most<T>(gate, limit);
        up = packed::at_least<T>(packed::at_most<T>(up, limit), packed::splat<T>(-params.act_and_mul.clamp));
      }
      if constexpr (Spec::activation == Activation::swiglu_oai) up = packed::add<T>(up, packed::splat<T>(1));
      gate = packed::multiply<T>(activated(gate), up);
    }
  }

 private:
  RT_FN static Vector activated(const Vector& gate) {
    f32 values[Row::length];
    widen_vector<T>(gate, values);
#pragma unroll
    for (f32& value : values) value = activate<Spec::activation, T, Spec::approximates>(value);
    return narrow_to_vector<T>(values);
  }
};

}  // namespace rt::builtin
