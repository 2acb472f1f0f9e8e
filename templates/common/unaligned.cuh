// Moving a row that begins or ends inside a Vector, with aligned Vectors for all but its two ends.
#pragma once

#include "common/gpu.cuh"

namespace rt::builtin {

/// The Vector that begins `bytes` into `low`, and runs on into `high`. It shifts by two words, by one, and then by
/// bytes, since with ?: or an index a compiler may move the words out of their registers.
RT_FN Vector shift_vectors(const Vector& low, const Vector& high, u32 bytes) {
  u32 words[8];
#pragma unroll
  for (int w = 0; w < 8; ++w) words[w] = (w < 4 ? low : high).word[w % 4];
#pragma unroll
  for (int by = 2; by > 0; --by) {
    const u32 either = (bytes & 4 * by) != 0 ? 0x7654 : 0x3210;
#pragma unroll
    for (int w = 0; w < 4 + by; ++w) words[w] = permute_bytes(words[w], words[w + by], either);
  }
  Vector value;
#pragma unroll
  for (int w = 0; w < 4; ++w) value.word[w] = permute_bytes(words[w], words[w + 1], 0x3210 + bytes % 4 * 0x1111);
  return value;
}

/// The Vector that begins `bytes` past an aligned place in shared memory.
RT_FN Vector load_shifted(Shared low, u32 bytes) {
  return shift_vectors(low.load<Vector>(), low.load<Vector>(sizeof(Vector)), bytes);
}

/// How `count` elements from `start` on fall into whole aligned Vectors, and loose elements before and after them.
template <typename T, typename Index>
struct RowCut {
  static constexpr u32 length = vector_length<T>;

  Index count;
  Index begin;  // Of the whole Vectors.
  Index end;

  RT_FN RowCut(const T* start, Index elements)
      : count(elements),
        begin(min<Index>(-misalignment<sizeof(Vector)>(start) % length, count)),
        end(count - static_cast<Index>(static_cast<u32>(count - begin) % length)) {}

  /// The column of the loose element with that number. It is `count` or more if there are not so many.
  RT_FN Index loose(Index number) const { return number < begin ? number : end + number - begin; }
};

}  // namespace rt::builtin
