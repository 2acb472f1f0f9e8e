// Which bytes a tensor covers. Nothing here allocates.
#pragma once

#include <algorithm>

#include "base/types.h"

namespace rtk {

inline bool is_empty(const Tensor& tensor) { return std::ranges::find(tensor.shape, 0) != tensor.shape.end(); }

inline bool has_contiguous_rows(const Tensor& tensor) {
  const int last = tensor.rank() - 1;
  return last < 0 || tensor.shape[last] == 1 || tensor.strides[last] == 1;
}

/// No stride that matters is negative, and both the span and the element count are under 2^60 bytes, so that sums of
/// a few offsets cannot overflow. What follows takes only tensors that pass this and are not empty.
i64 checked_span_bytes(const Tensor& tensor);  // -1 if it does not.
inline bool is_addressable(const Tensor& tensor) { return checked_span_bytes(tensor) >= 0; }

i64 element_count(const Tensor& tensor);

/// From the first byte of the first element to the last byte of the last.
i64 span_bytes(const Tensor& tensor);

bool is_same_view(const Tensor& a, const Tensor& b);

inline bool is_contiguous(const Tensor& tensor) {
  return is_same_view(tensor, {tensor.data, tensor.dtype, tensor.shape, tensor.device});
}

/// Exact, so two column slices of one matrix do not overlap. Strides so entangled that the search would take more
/// than about a millisecond count as overlapping.
bool overlap(const Tensor& a, const Tensor& b);
bool overlaps_itself(const Tensor& tensor);

/// Calls `visit(offset in elements)` for every element, in row-major order.
template <typename Visit>
void for_each_offset(const Tensor& tensor, const Visit& visit, int axis = 0, i64 offset = 0) {
  if (axis == tensor.rank()) return visit(offset);
  for (i64 at = 0; at < tensor.shape[axis]; ++at) {
    for_each_offset(tensor, visit, axis + 1, offset + at * tensor.strides[axis]);
  }
}

}  // namespace rtk
