// map on the CPU: T(f(v)). The host writes f out in the Spec, from the expression that it has parsed.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/stages/map.h"

namespace rt::builtin {

template <typename Spec>
class Map : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    a_.start(this->params_.map_a, row);
    b_.start(this->params_.map_b, row);
    c_.start(this->params_.map_c, row);
    d_.start(this->params_.map_d, row);
  }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& /*inputs*/, Place place) const {
    const auto [column, count, writes] = place;
    const Pair pairs[] = {unpack<T>(values), a_.at(column, count), b_.at(column, count), c_.at(column, count),
                          d_.at(column, count)};
    f32 lanes[5][pair_lanes];
    __builtin_memcpy(lanes, pairs, sizeof(lanes));
    auto& [v, a, b, c, d] = lanes;
    f32 results[pair_lanes];
#pragma clang loop vectorize_width(pair_lanes) unroll(disable)
    for (int i = 0; i < pair_lanes; ++i) results[i] = Spec::map(v[i], a[i], b[i], c[i], d[i]);
    const auto mapped = load<Pair>(results);
    // An expression may pass on a tensor's signalling NaN, which rounding would take for an infinity.
    return pack<T>(mapped != mapped ? Pair(__builtin_nanf("")) : mapped);
  }

 private:
  Broadcast<Spec, typename Spec::MapA> a_;
  Broadcast<Spec, typename Spec::MapB> b_;
  Broadcast<Spec, typename Spec::MapC> c_;
  Broadcast<Spec, typename Spec::MapD> d_;
};

}  // namespace rt::builtin
