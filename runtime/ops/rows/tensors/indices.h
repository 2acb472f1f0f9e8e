// Tensors of indices: their checks, their strides along the axes of x, and values for them to be measured with.
#pragma once

#include "core/extent.h"
#include "ops/reference/floats.h"
#include "ops/rows/stage.h"

namespace rtk::rows {

inline constexpr std::initializer_list<DType> index_types{DType::i32, DType::i64};

/// A token goes to at most so many experts.
inline constexpr int most_choices = 16;

/// `count` axes of a tensor, from `first` on, that are the first axes of x.
struct TokenAxes {
  int first;
  int count;

  /// 0 along the other axes of x.
  Dims strides_of(const Tensor& tensor, const Tensor& x) const;

  /// Refuses indices unless these axes have x's sizes, and leave x a row, or heads and a row.
  void check(const Call& call, TensorAt indices, std::string_view wanted_form) const;
};

/// Refuses an index in host memory from `limit` on. `what` says what the limit counts.
void check_indices(const Call& call, TensorAt indices, i64 limit, std::string_view what);

/// On the CPU it makes that check.
device::Indices pass_indices(const Call& call, TensorAt indices, const Dims& strides, const Rows& rows, i64 limit,
                             std::string_view what);

/// The token axes of an x that Op::arrange has made.
Dims arranged_tokens(const Declarations& declared, const Problem& problem, const Tensor& x);

/// The shape with one more axis.
Dims extended(Dims shape, i64 size);

/// Calls `value(i)` for the elements of a tensor in host memory, in their order.
template <typename Value>
void fill_with(const Tensor& indices, const Value& value) {
  i64 count = 0;
  if (indices.given())
    for_each_offset(indices, [&](i64 at) { store_bits(indices, at, static_cast<u64>(value(count++))); });
}

/// Shuffled indices below `limit`, which differ if there are few enough. About one in a hundred is negative.
void fill_shuffled(const Tensor& indices, i64 limit);

/// An element of a tensor in host memory.
i64 load_index(const Tensor& indices, i64 offset);

}  // namespace rtk::rows
