// act on a GPU: T(act(T(v + act_bias))).
#pragma once

#include "rows/activation.h"
#include "rows/gpu/chain.cuh"

namespace rt::builtin {

/// `Own` has the `activation`, and says whether it `approximates`.
template <typename Own, typename T>
RT_FN Vector activated(const Vector& vector) {
  f32 values[vector_length<T>];
  widen_vector<T>(vector, values);
#pragma unroll
  for (f32& value : values) value = activate<Own::activation, T, Own::approximates>(value);
  return narrow_to_vector<T>(values);
}

template <typename Spec>
class Act : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::T;

 public:
  RT_FN Act(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), bias_(params.act_bias, tile) {}

  RT_FN void prefetch() const { bias_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { bias_.start(); }
  RT_FN void prepare(const Params& params, Step step) { bias_.prepare(params.act_bias, step); }

  RT_FN void apply(const Params& /*params*/, typename Base::Rows& rows, Step /*step*/) {
    bias_.need();
#pragma unroll
    for (int v = 0; v < Base::Row::count; ++v) {
      Vector& values = rows[0].vectors[v];
      if constexpr (Spec::ActBias::exists) values = packed::add<T>(values, bias_.vector(v));
      values = activated<typename Spec::Ungated, T>(values);
    }
  }

 private:
  Broadcast<Spec, typename Spec::ActBias, true> bias_;
};

}  // namespace rt::builtin
