// A lane's columns of a tensor that broadcasts against the rows, such as a norm's weight.
#pragma once

#include "common/packed.cuh"
#include "rows/gpu/cursor.cuh"
#include "rows/gpu/prefetch.cuh"

namespace rt::builtin {

/// One that is `early` is asked for with the row, and takes its registers from then on. Any other is read when it is
/// needed. A stage passes on its own `prefetch`, `start` and `prepare`, and calls `need` before it uses the values.
template <typename Spec, typename Given, bool early = Spec::few_rows || Spec::loads_at_once>
class Broadcast {
  using W = typename Given::Type;
  using Params = typename Given::Params;
  static constexpr int length = vector_length<typename Spec::In>;

  /// A few tokens have thousands of heads, whose requests for one weight would queue at the second-level cache for 1
  /// us.
  static constexpr bool is_shared_widely = Spec::team == TeamKind::lanes;

  /// A lane's runs may be too short to be Vectors of a narrower type.
  using Held = Conditional<(vector_length<W> > length), f32, W>;

 public:
  RT_FN Broadcast(const Params& params, const Tile& tile) : tile_(tile), columns_(tile) {
    if constexpr (Given::shape == Shape::vector) from_ = static_cast<const W*>(params) + tile.column + columns_.first;
  }

  RT_FN void prefetch() const {
    if constexpr (Given::shape == Shape::vector) {
      if ((Spec::few_rows && !is_shared_widely) || (tile_.token == 0 && tile_.head == 0))
        prefetch_columns(from_, columns_);
    }
  }

  RT_FN void start() {
    if constexpr (early && Given::shape == Shape::vector) read();
  }

  RT_FN void prepare(const Params& params, Step step) {
    if constexpr (Given::shape > Shape::vector) {
      from_ = static_cast<const W*>(params.data) + row_offset(params, tile_, step.writes ? step.index : 0);
      if constexpr (Given::shape == Shape::rows) from_ += tile_.column + columns_.first;
      if constexpr (early) read();
    }
  }

  RT_FN void need() {
    if constexpr (!early && Given::exists) read();
  }

  RT_FN f32 operator[](int i) const { return !Given::exists ? 0 : Given::shape == Shape::scalar ? scalar_ : row_[i]; }

  /// For a tensor of the rows' type.
  RT_FN Vector vector(int v) const {
    return Given::shape == Shape::scalar ? packed::splat<W>(scalar_) : row_.vectors[v];
  }

 private:
  RT_FN void read() {
    if constexpr (Given::shape == Shape::scalar) {
      scalar_ = widen(load<W>(from_));
    } else if constexpr (is_same<Held, W>) {
      row_.template read<is_shared_widely>(from_, columns_);
    } else {
      constexpr int piece = Spec::aligned ? length : 1;
      f32 values[Spec::elements];
#pragma unroll
      for (int i = 0; i < Spec::elements; i += piece) load_run<piece>(from_ + columns_.readable(i), values + i);
#pragma unroll
      for (int v = 0; v < Spec::elements / length; ++v) row_.vectors[v] = narrow_to_vector<f32>(values + v * length);
    }
  }

  const Tile& tile_;
  Columns<Spec, Side::in> columns_;
  const W* from_;
  PackedRow<Spec, Held> row_;
  f32 scalar_;
};

}  // namespace rt::builtin
