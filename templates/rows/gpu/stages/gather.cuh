// gather on a GPU: the row of x that an index names.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/gather.h"

namespace rt::builtin {

/// A lane's columns of a row of x that an index names.
template <typename Spec>
class IndexedRow {
  using T = typename Spec::In;

 public:
  RT_FN IndexedRow(const RowTensor& x, const Tile& tile)
      : columns_(tile), first_(x, tile, tile.column + columns_.first) {}

  /// A missing row is read as the first, so that no load needs a branch. So x has to have one.
  RT_FN void read(const GatherParams& params, i32 number, PackedRow<Spec, T>& row) const {
    row.read(first_ + static_cast<u32>(max(number, 0)) * params.row_stride, columns_);
  }

 private:
  Columns<Spec, Side::in> columns_;
  Cursor<const T> first_;
};

template <typename Spec>
class Gather : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;

 public:
  RT_FN Gather(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), tile_(tile), x_(params.inputs[0], tile) {}

  RT_FN void start(const Params& params) {
    index_.own[0] = Index(params.gather.rows, row_offset(params.gather.rows.tensor, tile_, 0));
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) const {
    const Indices& indices = params.gather.rows;
    const Index& index = index_.own[0];
    if (indices.limit > 0) x_.read(params.gather, index.row_or_none(indices), rows[0]);
#pragma unroll
    for (Vector& vector : rows[0].vectors) {
#pragma unroll
      for (u32& word : vector.word) word = index.has_row(indices) ? word : index.missing_bits();
    }
    index_.count_bad(indices, tile_, step);
  }

 private:
  const Tile& tile_;
  IndexedRow<Spec> x_;
  SharedIndices<Spec, 1> index_;
};

}  // namespace rt::builtin
