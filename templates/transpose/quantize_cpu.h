// fp8(src * inv_scale) in both layouts, and max |src|, on the CPU. A task converts one tile into a buffer, and from
// there it is the transpose of a 1-byte type.
#pragma once

#include "common/formats.h"
#include "transpose/cpu.h"

namespace rt::builtin {

template <typename Spec>
struct CpuTransposeQuantize {
  using Params = TransposeQuantizeParams;
  using In = typename Spec::In;

  struct Buffers {
    alignas(line_bytes) u8 bytes[Spec::block_m][Spec::block_n];
    typename CpuTranspose<Spec>::Buffers turning;
  };

  /// Returns the bits of the largest magnitude.
  RT_FN static i32 convert(const In* from, i64 stride, int count, f32 inv_scale, u8* __restrict to) {
    const typename Format<typename Spec::Out, ScaleRule::given>::Group group(0, {inv_scale});
    i32 largest = 0;
    for (int j = 0; j < count; ++j) {
      const f32 value = widen(from[j * stride]);
      largest = max(largest, bit_cast<i32>(max_magnitude(0, value)));
      to[j] = static_cast<u8>(group.template encode<1>(&value));
    }
    return largest;
  }

  static void run(const Params& params, i64 task, Buffers& __restrict buffers) {
    const TileIndex at = locate_tile(params, task);
    const CpuTile<Spec> tile(params, at);
    const TransposeStrides& from = params.src_strides;
    const f32 inv_scale = params.inv_scale != nullptr ? params.inv_scale[at.batch * params.inv_scale_stride] : 1;
    auto& [bytes, turning] = buffers;
    i32 largest = 0;
    for (int i = 0; i < tile.rows; ++i) {
      const In* const row = static_cast<const In*>(params.src) + tile.origin(from) + i * from.row;
      prefetch(row + 4 * from.row, tile.cols * sizeof(In));
      largest = max(largest, from.col == 1 ? convert(row, 1, tile.cols, inv_scale, bytes[i])
                                           : convert(row, from.col, tile.cols, inv_scale, bytes[i]));
    }
    if (params.amax != nullptr)
      __atomic_fetch_max(params.amax + at.batch * params.amax_stride, largest, __ATOMIC_RELAXED);
    if (params.q != nullptr) {
      const TransposeStrides& to = params.q_strides;
      CpuTranspose<Spec>::write_rows(static_cast<u8*>(params.q) + tile.origin(to), to.row, to.col, bytes, tile.rows,
                                     tile.cols);
    }
    if (params.dst != nullptr) CpuTranspose<Spec>::transpose(params, tile, bytes[0], {0, Spec::block_n, 1}, turning);
  }
};

}  // namespace rt::builtin
