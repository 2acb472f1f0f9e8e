// combine on a GPU: T(T(factor * the weighted sum of a token's rows) + shared).
#pragma once

#include "rows/gpu/stages/gather.cuh"

namespace rt::builtin {

template <typename Spec>
class Combine : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::T;
  using W = typename Spec::ExpertWeight;
  static constexpr int terms = Spec::terms;

  /// The rows that are on their way at once. They take 32 registers.
  static constexpr int together = max(8 / Row::count, 1);

 public:
  RT_FN Combine(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), tile_(tile), x_(params.inputs[0], tile) {}

  RT_FN void start(const Params& params) {
    const CombineParams& own = params.combine;
#pragma unroll
    for (int j = 0; j < terms; ++j) {
      indices_[j].value = j;
      if constexpr (Spec::combines_by_index)
        indices_[j] = Index(own.gather.rows, row_offset(own.gather.rows.tensor, tile_, 0) + j);
      if constexpr (!is_same<W, None>) weights_[j] = widen(load<W>(own.weights.row<W>(tile_.token, tile_.head) + j));
    }
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) const {
    const CombineParams& own = params.combine;
    f32 sums[Spec::elements] = {};
#pragma unroll
    for (int first = 0; first < terms; first += together) {
      Row parts[together];
#pragma unroll
      for (int j = first; j < min(first + together, terms); ++j) x_.read(own.gather, indices_[j], parts[j - first]);
#pragma unroll
      for (int j = first; j < min(first + together, terms); ++j) add(own, j, parts[j - first], sums);
    }
#pragma unroll
    for (f32& sum : sums) sum *= own.factor;
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      Vector& result = rows[0].vectors[v] = narrow_to_vector<T>(sums + v * Row::length);
      if constexpr (Spec::shared_input != 0) result = packed::add<T>(result, rows[Spec::shared_input].vectors[v]);
    }
#pragma unroll
    for (int j = 0; j < terms && Spec::combines_by_index; ++j)
      count_if_bad<Spec>(indices_[j], own.gather.rows, tile_, step);
  }

 private:
  /// A term with no row adds nothing, whatever its weight.
  RT_FN void add(const CombineParams& own, int j, Row& part, f32 (&sums)[Spec::elements]) const {
    if constexpr (Spec::combines_by_index) x_.mend(own.gather, indices_[j], part);
    const f32 weight = indices_[j].value < 0 ? 0 : weights_[j];
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i) sums[i] += is_same<W, None> ? part[i] : part[i] * weight;
  }

  const Tile& tile_;
  IndexedRow<Spec> x_;
  Index indices_[terms];
  f32 weights_[terms] = {};
};

}  // namespace rt::builtin
