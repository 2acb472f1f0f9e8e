// act_and_mul on a GPU: T(T(act(x)) * up).
#pragma once

#include "rows/gpu/stages/act.cuh"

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
        const Vector limit = packed::splat<T>(params.clamp);
        gate = packed::at_most<T>(gate, limit);
        up = packed::at_least<T>(packed::at_most<T>(up, limit), packed::splat<T>(-params.clamp));
      }
      if constexpr (Spec::Gated::activation == Activation::swiglu_oai) up = packed::add<T>(up, packed::splat<T>(1));
      gate = packed::multiply<T>(activated<typename Spec::Gated, T>(gate), up);
    }
  }
};

}  // namespace rt::builtin
