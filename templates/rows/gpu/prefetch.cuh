// Sending for rows before the kernel may read them.
//
// Under dependent launch a kernel starts while the previous one still runs. What that one does not write, such as a
// weight or a residual, has by then mostly left the cache, and can make its trip from memory meanwhile: 0.3 us of the 2
// that a call takes. What it does write is fetched in vain, which for a few rows costs nothing. A router's tokens are
// sent for in the same way, however many they are, while its earlier launches run.
#pragma once

#include "rows/gpu/columns.cuh"

namespace rt::builtin {

/// `row` is at the lane's first column.
template <typename Spec, typename T>
RT_FN void prefetch_columns(const T* row, const Columns<Spec, Side::in>& columns) {
#pragma unroll
  for (int i = 0; i < Spec::elements; i += min<int>(SegmentOf<Spec>::stretch, 2 * vector_length<T>))
    prefetch_sector(row + columns.readable(i));
}

}  // namespace rt::builtin
