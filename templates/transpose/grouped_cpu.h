// Many transposes in one call, on the CPU. The tiles of all the matrices are numbered in a row, and a task takes every
// `tasks`-th.
#pragma once

#include "transpose/cpu.h"

namespace rt::builtin {

template <typename Spec>
struct GroupedTranspose {
  using Params = GroupedParams;
  using Buffers = typename CpuTranspose<Spec>::Buffers;

  static void run(const Params& params, i64 task, Buffers& buffers) {
    i64 next = task;
    for (const GroupedEntry* entry = params.table; entry < params.table + params.count; ++entry) {
      const TransposeParams matrix = as_matrix(*entry);
      const i64 down = (max<i64>(entry->m, 0) + Spec::block_m - 1) / Spec::block_m;
      const i64 tiles = down * ((max<i64>(entry->n, 0) + Spec::block_n - 1) / Spec::block_n);
      for (; next < tiles; next += params.tasks) {
        const CpuTile<Spec> tile(matrix, {0, next % down, next / down});
        const auto* const src = static_cast<const typename Spec::T*>(matrix.src) + tile.origin(matrix.src_strides);
        CpuTranspose<Spec>::transpose(matrix, tile, src, matrix.src_strides, buffers);
      }
      next -= tiles;
    }
  }
};

}  // namespace rt::builtin
