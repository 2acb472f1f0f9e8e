// gather on a GPU: the row of x that an index names.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/gather.h"

namespace rt::builtin {

/// A lane's columns of row `index` of x. A missing row is read as the first, so that no load needs a branch.
template <typename Spec>
class IndexedRow {
  using T = typename Spec::In;

 public:
  RT_FN IndexedRow(const RowTensor& x, const Tile& tile)
      : columns_(tile), first_(x, tile, tile.column + columns_.first) {}

  RT_FN void read(const GatherParams& params, const Index& index, PackedRow<Spec, T>& row) const {
    const bool exists = index.has_row(params.rows);
    if (params.rows.limit > 0) row.read(first_ + (exists ? index.value : 0) * params.row_stride, columns_);
  }

  /// To be called when the row is needed, since it waits for the loads.
  RT_FN static void mend(const GatherParams& params, const Index& index, PackedRow<Spec, T>& row) {
#pragma unroll
    for (Vector& vector : row.vectors) {
#pragma unroll
      for (u32& word : vector.word) word = index.has_row(params.rows) ? word : index.missing_bits();
    }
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
    index_ = Index(params.gather.rows, row_offset(params.gather.rows.tensor, tile_, 0));
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) const {
    x_.read(params.gather, index_, rows[0]);
    x_.mend(params.gather, index_, rows[0]);
    count_if_bad<Spec>(index_, params.gather.rows, tile_, step);
  }

 private:
  const Tile& tile_;
  IndexedRow<Spec> x_;
  Index index_;
};

}  // namespace rt::builtin
