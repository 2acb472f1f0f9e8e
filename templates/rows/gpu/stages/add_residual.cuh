// add_residual on a GPU: T(v + residual), which also goes to residual_out.
#pragma once

#include "rows/gpu/chain.cuh"

namespace rt::builtin {

template <typename Spec>
class AddResidual : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;

 public:
  RT_FN AddResidual(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), sums_(params.add_residual, tile, shared) {}

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) {
#pragma unroll
    for (int v = 0; v < Base::Row::count; ++v)
      rows[0].vectors[v] = packed::add<typename Base::T>(rows[0].vectors[v], rows[Spec::residual_input].vectors[v]);
    sums_.write(params.add_residual, rows[0], step);
  }

 private:
  RowWriter<Spec> sums_;
};

}  // namespace rt::builtin
