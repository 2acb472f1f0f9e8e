// The strides of a transform that is wider than a wave, all in one trip through shared memory.
//
// The `waves` waves of one transform hold their segments in the same arrangement. So what is left is, for each register
// of each lane, a transform of length `waves` down the waves. Every thread does some of those, in place.
//
// Banks:    neighbouring lanes always take neighbouring pieces.
// Barriers: two. A thread writes again only what it has just read, so the next trip needs no third.
#pragma once

#include "hadamard/segment.cuh"

namespace rt::device {

/// `buffer` has `batch` floats for each thread of the block. Where that is not all its elements, it takes several
/// trips.
template <int waves, int batch, int elements>
RT_FN void transform_across_waves(f32 (&v)[elements], Shared buffer) {
  constexpr u32 wave_bytes = batch * wave_size * sizeof(f32);
  constexpr int piece = min(max(batch / waves, 1), 4);
  const u32 wave = thread_index() / wave_size;
  const Shared mine = buffer + wave * wave_bytes + thread_index() % wave_size * sizeof(Vector);
  const Shared ours = buffer + (wave - wave % waves) * wave_bytes;

#pragma unroll
  for (int first = 0; first < elements; first += batch) {
#pragma unroll
    for (int i = 0; i < batch; i += 4) (mine + i * wave_size * sizeof(f32)).store(narrow_to_vector<f32>(v + first + i));
    block_barrier();

#pragma unroll
    for (int step = 0; step < max(batch / waves / piece, 1); ++step) {
      const u32 at = (step * waves * wave_size + thread_index() % (waves * wave_size)) * piece * sizeof(f32);
      if (at >= wave_bytes) break;
      f32 down[waves * piece];
#pragma unroll
      for (int w = 0; w < waves; ++w) {
        const auto words = (ours + w * wave_bytes + at).template load<Words<piece>>();
#pragma unroll
        for (int i = 0; i < piece; ++i) down[w * piece + i] = bit_cast<f32>(words.word[i]);
      }
      butterflies<piece, waves * piece>(down);
#pragma unroll
      for (int w = 0; w < waves; ++w) {
        Words<piece> words;
#pragma unroll
        for (int i = 0; i < piece; ++i) words.word[i] = bit_cast<u32>(down[w * piece + i]);
        (ours + w * wave_bytes + at).store(words);
      }
    }
    block_barrier();

#pragma unroll
    for (int i = 0; i < batch; i += 4) {
      widen_vector<f32>((mine + i * wave_size * sizeof(f32)).template load<Vector>(), v + first + i);
    }
  }
}

}  // namespace rt::device
