// map on a GPU: T(f(v)). The host writes f out in the Spec, from the expression that it has parsed.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/map.h"

namespace rt::builtin {

template <typename Spec>
class Map : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;

 public:
  RT_FN Map(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared),
        a_(params.map_a, tile),
        b_(params.map_b, tile),
        c_(params.map_c, tile),
        d_(params.map_d, tile) {}

  RT_FN void prefetch() const { a_.prefetch(), b_.prefetch(), c_.prefetch(), d_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { a_.start(), b_.start(), c_.start(), d_.start(); }

  RT_FN void prepare(const Params& params, Step step) {
    a_.prepare(params.map_a, step);
    b_.prepare(params.map_b, step);
    c_.prepare(params.map_c, step);
    d_.prepare(params.map_d, step);
  }

  RT_FN void apply(const Params& /*params*/, typename Base::Rows& rows, Step /*step*/) {
    a_.need(), b_.need(), c_.need(), d_.need();
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
#pragma unroll
      for (int at = v * Row::length; at < (v + 1) * Row::length; ++at)
        values[at % Row::length] = Spec::map(rows[0][at], a_[at], b_[at], c_[at], d_[at]);
      rows[0].vectors[v] = narrow_to_vector<typename Base::T>(values);
    }
  }

 private:
  Broadcast<Spec, typename Spec::MapA> a_;
  Broadcast<Spec, typename Spec::MapB> b_;
  Broadcast<Spec, typename Spec::MapC> c_;
  Broadcast<Spec, typename Spec::MapD> d_;
};

}  // namespace rt::builtin
