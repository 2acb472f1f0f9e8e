// combine on a GPU: T(T(factor * the weighted sum of a token's rows) + shared).
#pragma once

#include "rows/gpu/stages/gather.cuh"

namespace rt::builtin {

template <typename Spec>
class CombineTerms : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::T;
  using W = typename Spec::ExpertWeight;
  using Terms = SharedIndices<Spec, Spec::terms>;
  static constexpr int terms = Spec::terms;
  static constexpr bool is_weighted = !is_same<W, None>;

  /// The rows that are on their way at once. They take 32 registers, or for a few tokens up to twice that.
  static constexpr int together = max((Spec::few_rows ? 16 : 8) / Row::count, 1);

 public:
  RT_FN CombineTerms(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), tile_(tile), x_(params.inputs[0], tile) {}

  RT_FN void start(const Params& params) {
    const CombineParams& own = params.combine;
    const Indices& rows = own.gather.rows;
#pragma unroll
    for (int i = 0; i < Terms::each; ++i) {
      const u32 j = Terms::number(i);
      if constexpr (Spec::combines_by_index) terms_.own[i] = Index(rows, row_offset(rows.tensor, tile_, 0) + j);
      if constexpr (is_weighted) weights_[i] = widen(load<W>(own.weights.row<W>(tile_.token, tile_.head) + j));
    }
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) const {
    const CombineParams& own = params.combine;
    i32 held[Terms::each], numbers[terms], least = 0;
#pragma unroll
    for (int i = 0; i < Terms::each; ++i) held[i] = terms_.own[i].row_or_none(own.gather.rows);
#pragma unroll
    for (int j = 0; j < terms; ++j) {
      numbers[j] = Spec::combines_by_index ? Terms::from_holder(j, held) : j;
      least = min(least, numbers[j]);
    }
    f32 sums[Spec::elements] = {};
    if (own.gather.rows.limit > 0) add_terms(own, numbers, sums);
    const f32 factor = least < -1 ? bit_cast<f32>(u32{f32_magnitude}) : own.factor;  // A bad index gives NaN.
#pragma unroll
    for (f32& sum : sums) sum *= factor;
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      Vector& result = rows[0].vectors[v] = narrow_to_vector<T>(sums + v * Row::length);
      if constexpr (Spec::shared_input != 0) result = packed::add<T>(result, rows[Spec::shared_input].vectors[v]);
    }
    if constexpr (Spec::combines_by_index) terms_.count_bad(own.gather.rows, tile_, step);
  }

 private:
  /// A term with no row adds nothing, whatever its weight.
  RT_FN void add_terms(const CombineParams& own, const i32 (&numbers)[terms], f32 (&sums)[Spec::elements]) const {
#pragma unroll
    for (int first = 0; first < terms; first += together) {
      Row parts[together];
#pragma unroll
      for (int j = first; j < min(first + together, terms); ++j) x_.read(own.gather, numbers[j], parts[j - first]);
#pragma unroll
      for (int j = first; j < min(first + together, terms); ++j) {
        const f32 weight = is_weighted ? Terms::from_holder(j, weights_) : 1;
#pragma unroll
        for (int i = 0; i < Spec::elements; ++i) {
          const f32 sum = sums[i] + parts[j - first][i] * weight;
          sums[i] = numbers[j] >= 0 ? sum : sums[i];
        }
      }
    }
  }

  const Tile& tile_;
  IndexedRow<Spec> x_;
  Terms terms_;
  f32 weights_[Terms::each] = {};
};

}  // namespace rt::builtin
