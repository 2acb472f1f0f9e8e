// The strides of a transform that is wider than a warp, all in one trip through shared memory.
//
// Once each segment is transformed, what is left is, for each column of a segment, a short transform down the segments.
//
// Banks:    neighbouring lanes always take neighbouring pieces.
// Barriers: two a row, either way.
#pragma once

#include "rows/gpu/segment.cuh"

namespace rt::builtin {

/// For a block that holds one transform, whose results go straight to memory. Each thread takes the same few columns
/// of every segment, and ends with those of one segment after another in `v`.
template <typename Segment, int width, int elements>
RT_FN void finish_across_segments(f32 (&v)[elements], Shared buffer) {
  constexpr int segments = width / Segment::columns;
  constexpr int piece = elements / segments;
  constexpr int run = elements / Segment::runs;
  constexpr int lanes = Segment::columns / elements;
  constexpr int words = min(piece, 4);
  // A run is up to two Vectors, so every other 128 bytes has its pairs of Vectors swapped.
  const auto swizzle = [](u32 column) { return column / 32 % 2 * 4; };
  const auto place = [&](u32 column) { return buffer + (column ^ swizzle(column)) * sizeof(f32); };

  const u32 mine =
      thread_index() / lanes * Segment::columns + Segment::template lane_column<Side::out>(thread_index() % lanes);
#pragma unroll
  for (int i = 0; i < elements; i += 4) {
    // The swizzle is linear, so the run's own column adds a constant to the lane's place and flips a constant bit.
    const u32 column = Segment::template run_column<Side::out>(i / run);
    place((mine + i % run) ^ swizzle(column)).store(narrow_to_vector<f32>(v + i), column * sizeof(f32));
  }
  block_barrier();
#pragma unroll
  for (int i = 0; i < elements; i += words) {
    const auto read = place(thread_index() * piece + i % piece)
                          .template load<Words<words>>(i / piece * Segment::columns * sizeof(f32));
#pragma unroll
    for (int j = 0; j < words; ++j) v[i + j] = bit_cast<f32>(read.word[j]);
  }
  block_barrier();
  butterflies<piece, elements>(v);
}

/// For everything else: the results come back to the registers that they left. A segment is a warp's, and all are in
/// the same arrangement. A thread writes again only what it has just read, so the next trip needs no third barrier.
/// `buffer` has `batch` floats for each thread of the block. Where that is not all its elements, it takes several
/// trips.
template <int warps, int batch, int elements>
RT_FN void transform_across_warps(f32 (&v)[elements], Shared buffer) {
  constexpr u32 warp_bytes = batch * wave_size * sizeof(f32);
  constexpr int piece = min(max(batch / warps, 1), 4);
  const u32 warp = thread_index() / wave_size;
  const Shared mine = buffer + warp * warp_bytes + thread_index() % wave_size * sizeof(Vector);
  const Shared ours = buffer + (warp - warp % warps) * warp_bytes;

#pragma unroll
  for (int first = 0; first < elements; first += batch) {
#pragma unroll
    for (int i = 0; i < batch; i += 4) (mine + i * wave_size * sizeof(f32)).store(narrow_to_vector<f32>(v + first + i));
    block_barrier();

#pragma unroll
    for (int step = 0; step < max(batch / warps / piece, 1); ++step) {
      const u32 at = (step * warps * wave_size + thread_index() % (warps * wave_size)) * piece * sizeof(f32);
      if (at >= warp_bytes) break;
      f32 down[warps * piece];
#pragma unroll
      for (int w = 0; w < warps; ++w) {
        const auto words = (ours + w * warp_bytes + at).template load<Words<piece>>();
#pragma unroll
        for (int i = 0; i < piece; ++i) down[w * piece + i] = bit_cast<f32>(words.word[i]);
      }
      butterflies<piece, warps * piece>(down);
#pragma unroll
      for (int w = 0; w < warps; ++w) {
        Words<piece> words;
#pragma unroll
        for (int i = 0; i < piece; ++i) words.word[i] = bit_cast<u32>(down[w * piece + i]);
        (ours + w * warp_bytes + at).store(words);
      }
    }
    block_barrier();

#pragma unroll
    for (int i = 0; i < batch; i += 4) {
      widen_vector<f32>((mine + i * wave_size * sizeof(f32)).template load<Vector>(), v + first + i);
    }
  }
}

}  // namespace rt::builtin
