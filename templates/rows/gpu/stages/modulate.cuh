// modulate on a GPU: T(T(v * T(1 + mod_scale)) + mod_shift).
#pragma once

#include "rows/gpu/chain.cuh"

namespace rt::builtin {

template <typename Spec>
class Modulate : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::T;

 public:
  RT_FN Modulate(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), scale_(params.mod_scale, tile), shift_(params.mod_shift, tile) {}

  RT_FN void prefetch() const { scale_.prefetch(), shift_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { scale_.start(), shift_.start(); }

  RT_FN void prepare(const Params& params, Step step) {
    scale_.prepare(params.mod_scale, step);
    shift_.prepare(params.mod_shift, step);
  }

  RT_FN void apply(const Params& /*params*/, typename Base::Rows& rows, Step /*step*/) {
    scale_.need();
    shift_.need();
#pragma unroll
    for (int v = 0; v < Base::Row::count; ++v) {
      const Vector factor = packed::add<T>(packed::splat<T>(1), scale_.vector(v));
      rows[0].vectors[v] = packed::add<T>(packed::multiply<T>(rows[0].vectors[v], factor), shift_.vector(v));
    }
  }

 private:
  Broadcast<Spec, typename Spec::ModScale> scale_;
  Broadcast<Spec, typename Spec::ModShift> shift_;
};

}  // namespace rt::builtin
