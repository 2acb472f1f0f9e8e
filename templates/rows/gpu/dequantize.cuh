// out = q * scales on a GPU. No column depends on another, so there are no barriers, shuffles or shared memory.
//
// Bytes:     8 or 16 lanes take a span of a row, and each stores Vectors of it, so together they fill 128-byte lines. A
//            lane asks for all its codes and scales before it converts any.
// Unaligned: a warp takes a span, or 8 lanes do in a short row. It is counted from the row's first aligned Vector of
//            `out`. A Vector's codes are shifted out of two aligned words, and may belong to two groups. The first
//            span's lanes also take the loose elements at the row's two ends.
#pragma once

#include "common/unaligned.cuh"
#include "rows/scales.h"

namespace rt::builtin {

template <typename Spec>
class Dequantize {
  using Format = typename Spec::Quantizer;
  using Q = typename Format::Element;
  using Out = typename Spec::Out;

 public:
  using Params = DequantizeParams;
  static constexpr u32 threads = Spec::threads;
  static constexpr bool many_registers = !Spec::aligned;
  static constexpr bool waits_for_inputs = true;

  RT_FN static void run(const Params& params) {
    wait_for_inputs<Dequantize>(params.teams.starts_next_early);
    const f32 inv_scale = tensor_scale_of<Spec>(params.scales);
    constexpr u32 per_block = threads / Spec::lanes;
#pragma unroll 1
    for (Index team = Index{block_index()} * per_block + thread_index() / Spec::lanes; team < params.teams.walkers;
         team += u64{block_count()} * per_block) {
      const auto [row, span] = is_sized ? Division{team / spans, team % spans} : divide(team, params.walk.spans);
      const auto [token, head] = is_sized ? Division{row, 0} : divide(row, params.walk.heads);
      const Row at{params, params.q.row<const Q>(token, head), params.out.row<Out>(token, head),
                   params.scales_of(token, head), inv_scale};
      const u32 lane = thread_index_here() % Spec::lanes;
      if constexpr (Spec::aligned) {
        convert(at, span * span_columns + lane * length, is_sized ? Spec::n : params.walk.n);
      } else {
        const RowCut cut = cut_inside_codes(at);
        convert(at, cut.begin + span * span_columns + lane * length, cut.end);
        if (span == 0) convert_loose(at, cut, lane);
      }
      if constexpr (Spec::grid_has_every_team) break;
    }
  }

 private:
  using Index = Conditional<Spec::grid_has_every_team, u32, u64>;
  static constexpr bool is_sized = Spec::n != 0;
  static constexpr u32 span_columns = Spec::lanes * Spec::elements;
  static constexpr u32 spans = max((Spec::n + span_columns - 1) / span_columns, 1U);  // In a row, if it is sized.

  static constexpr int length = vector_length<Out>;  // Of a run.
  static constexpr int runs = Spec::elements / length;
  static constexpr int step = Spec::lanes * length;
  static constexpr u32 code_bits = 8 / codes_in_byte<Q>;
  static constexpr bool straddles_groups = !Spec::aligned && Format::has_scales && Spec::group != 0;
  using Codes = Bits<length / codes_in_byte<Q>>;
  using Scale = typename Format::Scale;

  struct Row {
    const Params& params;
    const Q* codes;
    Out* out;
    i64 scales;
    f32 inv_scale;

    RT_FN Scale scale_of(i64 column, bool wanted) const {
      if constexpr (Format::has_scales) {
        return load_if<Scale>(wanted, scale_at<Spec>(params.scales, scales, column));
      } else {
        return 1;
      }
    }
  };

  /// An e2m1 whose sign and three other bits stand where an f32's sign, lowest exponent bits and first mantissa bit do
  /// is 2^-126 times its value, subnormals included. That takes half the instructions of widening it by cases.
  RT_FN static f32 value_of(u32 word, int position) {
    if constexpr (is_same<Q, e2m1x2>) {
      return bit_cast<f32>(bit_cast<i32>(word << (28 - 4 * position)) >> 6 & 0x81c00000) * 0x1p126F;
    } else {
      return from_codes<Q>(word, position);
    }
  }

  RT_FN static f32 restored(f32 code, f32 unit) { return Format::template restored<Out>(code, unit); }

  /// The words around the outermost Vectors' codes could stick out of the row, so those Vectors count as loose too.
  RT_FN static RowCut<Out, i64> cut_inside_codes(const Row& row) {
    RowCut cut(row.out, row.params.walk.n);
    cut.begin = min(cut.begin + length, cut.count);
    cut.end = max(cut.end - length, cut.begin);
    return cut;
  }

  /// There are fewer than two Vectors' worth at each end. A lane reads all of its share before it writes any.
  RT_FN static void convert_loose(const Row& row, const RowCut<Out, i64>& cut, u32 lane) {
    constexpr int count = max(4 * length / Spec::lanes, 1);
    u8 bytes[count];
    Scale scales[count];
#pragma unroll
    for (int k = 0; k < count; ++k) {
      const i64 column = cut.loose(lane + k * Spec::lanes);
      bytes[k] = load_if<u8>(column < cut.count, row.codes + u64(column) / codes_in_byte<Q>);
      scales[k] = row.scale_of(column, column < cut.count);
    }
#pragma unroll
    for (int k = 0; k < count; ++k) {
      const i64 column = cut.loose(lane + k * Spec::lanes);
      const f32 value = value_of(bytes[k] >> u64(column) % codes_in_byte<Q> * code_bits, 0);
      store_if(column < cut.count, row.out + column,
               narrow<Out>(restored(value, Format::unit(scales[k], row.inv_scale))));
    }
  }

  /// The lane's runs from column `first` on, as far as `end`.
  RT_FN static void convert(const Row& row, u64 first, i64 end) {
    const int room = static_cast<int>(min<i64>(end - static_cast<i64>(first), runs * step));
    const Q* const from = row.codes + first / codes_in_byte<Q>;
    const u32 bytes_in = Spec::aligned ? 0 : misalignment<sizeof(Codes)>(from);
    const u32 shift = Spec::aligned ? 0 : 8 * bytes_in + first % codes_in_byte<Q> * code_bits;
    Codes low[runs], high[runs];
    Scale scales[runs], later_scales[runs];
#pragma unroll
    for (int k = 0; k < runs; ++k) {
      const bool wanted = k * step < room;
      const Q* const word = from - bytes_in + k * step / codes_in_byte<Q>;
      low[k] = load_if<Codes>(wanted, word);
      high[k] = wanted && shift != 0 ? load<Codes>(word + sizeof(Codes)) : 0;
      scales[k] = row.scale_of(first + k * step, wanted);
      if constexpr (straddles_groups) later_scales[k] = row.scale_of(first + k * step + length - 1, wanted);
    }
#pragma unroll
    for (int k = 0; k < runs; ++k) {
      const u64 codes = u64{low[k]} >> shift | u64{high[k]} << -shift % (8 * sizeof(Codes));
      const f32 unit = Format::unit(scales[k], row.inv_scale);
      f32 later_unit = unit;
      int in_first_group = length;
      if constexpr (straddles_groups) {
        later_unit = Format::unit(later_scales[k], row.inv_scale);
        in_first_group = Spec::group - static_cast<int>((first + k * step) % Spec::group);
      }
      f32 values[length];
#pragma unroll
      for (int i = 0; i < length; ++i) {
        const f32 factor = i < in_first_group ? unit : later_unit;
        values[i] =
            restored(value_of(static_cast<u32>(codes >> i / codes_in_word<Q> * 32), i % codes_in_word<Q>), factor);
      }
      store_run<length>(row.out + first + k * step, values, k * step < room);
    }
  }
};

}  // namespace rt::builtin
