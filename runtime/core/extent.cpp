#include "core/extent.h"

#include <array>
#include <numeric>

namespace rtk {
namespace {

constexpr i64 max_bytes = i64{1} << 60;

/// The set of sums of `step * k`, one term for each axis added, with k from 0 to that axis's `most`.
class Sums {
 public:
  void add(i64 step, i64 most) {
    if (step == 0 || most == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].step < step) ++at;
    if (at < count_ && terms_[at].step == step) {
      terms_[at].most += most;
    } else {
      for (int later = count_++; later > at; --later) terms_[later] = terms_[later - 1];
      terms_[at] = {step, most};
    }
  }

  void add_axes(const Tensor& tensor) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.shape[axis] > 1) add(tensor.strides[axis] * size_of(tensor.dtype), tensor.shape[axis] - 1);
    }
  }

  /// Whether a sum lies in [low, high]. It tries each feasible multiple of the largest step, and recurses.
  bool reach(i64 low, i64 high) { return search(count_, low, high); }

 private:
  struct Term {
    i64 step;
    i64 most;
  };

  bool search(int terms, i64 low, i64 high) {
    if (terms == 0 || high < 0) return low <= 0 && high >= 0;
    const Term top = terms_[terms - 1];
    i64 rest = 0;
    i64 grain = top.step;
    for (int at = 0; at < terms - 1; ++at) {
      rest += terms_[at].step * terms_[at].most;
      grain = std::gcd(grain, terms_[at].step);
    }
    if (high / grain * grain < low) return false;
    const i64 last = std::min(top.most, high / top.step);
    for (i64 k = ceil_div(std::max<i64>(low - rest, 0), top.step); k <= last; ++k) {
      if (--budget_ < 0 || search(terms - 1, low - k * top.step, high - k * top.step)) return true;
    }
    return false;
  }

  std::array<Term, std::size_t{2} * Dims::max_rank> terms_{};  // By rising step.
  int count_ = 0;
  int budget_ = 1 << 16;
};

/// Each stride clears everything that the later axes reach. Nearly every real tensor is like this.
bool is_row_major(const Tensor& tensor) {
  i64 inner = 0;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] <= inner) return false;
    inner += tensor.strides[axis] * (tensor.shape[axis] - 1);
  }
  return true;
}

/// The same, in any order of the axes.
[[gnu::noinline]] bool has_nested_axes(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    i64 inner = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      if (other != axis && tensor.strides[other] <= tensor.strides[axis]) {
        inner += tensor.strides[other] * (tensor.shape[other] - 1);
      }
    }
    if (tensor.strides[axis] <= inner) return false;
  }
  return true;
}

}  // namespace

i64 checked_span_bytes(const Tensor& tensor) {
  const i64 size = size_of(tensor.dtype);
  i64 bytes = size;
  i64 last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    i64 reach = 0;
    if (tensor.strides[axis] < 0 || __builtin_mul_overflow(bytes, tensor.shape[axis], &bytes) ||
        __builtin_mul_overflow(tensor.strides[axis], tensor.shape[axis] - 1, &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return -1;
    }
  }
  return !__builtin_mul_overflow(last, size, &last) && std::max(bytes, last) < max_bytes ? last + size : -1;
}

i64 element_count(const Tensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), i64{1}, std::multiplies());
}

i64 span_bytes(const Tensor& tensor) {
  i64 last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) last += tensor.strides[axis] * (tensor.shape[axis] - 1);
  return (last + 1) * size_of(tensor.dtype);
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || a.shape != b.shape || size_of(a.dtype) != size_of(b.dtype)) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto distance = static_cast<i64>(address_of(b.data) - address_of(a.data));
  const i64 b_span = span_bytes(b);
  if (distance >= span_bytes(a) || distance <= -b_span) return false;
  // Count a's elements up from its first and b's down from its last. Two meet where the offsets add up to the gap.
  const i64 gap = distance + b_span - size_of(b.dtype);
  Sums sums;
  sums.add_axes(a);
  sums.add_axes(b);
  return sums.reach(gap - size_of(a.dtype) + 1, gap + size_of(b.dtype) - 1);
}

bool overlaps_itself(const Tensor& tensor) {
  if (is_row_major(tensor) || has_nested_axes(tensor)) return false;
  // Two indices meet if their difference d has a zero dot product with the strides. Let `first` be the first axis on
  // which d is not zero, and make it positive; then shift each d[axis] so that it counts from zero.
  for (int first = 0; first < tensor.rank(); ++first) {
    if (tensor.shape[first] == 1) continue;
    Sums sums;
    sums.add(tensor.strides[first], tensor.shape[first] - 2);
    i64 wanted = -tensor.strides[first];
    for (int axis = first + 1; axis < tensor.rank(); ++axis) {
      sums.add(tensor.strides[axis], 2 * (tensor.shape[axis] - 1));
      wanted += tensor.strides[axis] * (tensor.shape[axis] - 1);
    }
    if (sums.reach(wanted, wanted)) return true;
  }
  return false;
}

}  // namespace rtk
