// Indices on a GPU: counting the bad ones, a sink's slots, and the live rows of experts.
#pragma once

#include "route/params.h"
#include "rows/gpu/cursor.cuh"
#include "rows/indices.h"

namespace rt::builtin {

/// Rows may share an index, and the first segment of the first of them reports it.
RT_FN void report_bad(u32 bad, const Indices& indices, const Tile& tile, Step step) {
  const bool is_first_row =
      (indices.tensor.token_stride != 0 || tile.token == 0) && (indices.tensor.head_stride != 0 || tile.head == 0);
  if (is_first_row && tile.column == 0 && tile.segment == 0 && step.writes && indices.bad != nullptr)
    platform::count_on_host(indices.bad, bad);
}

/// A row's `count` indices, which every lane of its team needs. Neighbouring lanes each read one and work out what
/// follows from it, and shuffles pass that round: a third of the instructions that each would take by itself.
template <typename Spec, int count>
class SharedIndices {
 public:
  static constexpr int holders = min(Spec::lanes, 1 << log2(count));

  /// That a lane holds.
  static constexpr int each = (count + holders - 1) / holders;

  /// Which of the row's is the lane's number `i`. A lane that has no such index takes the last again.
  RT_FN static u32 number(int i) { return min<u32>(i * holders + thread_index() % holders, count - 1); }

  /// Whether it has one, and is not just taking the last again.
  RT_FN static bool holds(int i) { return i * holders + thread_index() % holders < count; }

  /// What the lane with the row's index number `j` has in `held`. Every lane of the warp must call it.
  template <typename T>
  RT_FN static T from_holder(int j, const T (&held)[each]) {
    auto words = bit_cast<Words<sizeof(T) / 4>>(held[j / holders]);
#pragma unroll
    for (u32& word : words.word) word = holders == 1 ? word : shuffle_from(word, j % holders, holders);
    return bit_cast<T>(words);
  }

  /// Every lane calls it, and the first holders count.
  RT_FN void count_bad(const Indices& indices, const Tile& tile, Step step) const {
    u32 bad = 0;
#pragma unroll
    for (int i = 0; i < each; ++i) bad += own[i].is_bad(indices) && holds(i);
    if (bad != 0 && thread_index() % Spec::lanes < holders) [[unlikely]]
      report_bad(bad, indices, tile, step);
  }

  Index own[each];
};

/// An offset of a row that does not exist.
constexpr i64 nowhere = i64{1} << 62;

RT_FN bool is_somewhere(i64 offset) { return offset >> 32 != nowhere >> 32; }

/// A slot, with the offsets of its row and of its scales.
struct SlotOffsets {
  Slot slot;
  i64 row;
  i64 scales;
};

/// Where a sink writes a row: to its own place, or if it has `copies`, to that many slots. `params` are ScatterParams
/// only then.
template <typename Spec, int copies>
class Destinations {
 public:
  using Slots = SharedIndices<Spec, max(copies, 1)>;

  template <typename Params>
  RT_FN void read(const Params& params, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < Slots::each; ++i) {
      if constexpr (copies != 0 && Spec::routed_slots >= 0) {
        const u32 choice = static_cast<u32>(tile.token) % tokens_at_once * copies + Slots::number(i);
        slots_.own[i] = Index(Shared{Spec::routed_slots + choice * u32{sizeof(i32)}}.load<i32>());
      } else if constexpr (copies != 0) {
        slots_.own[i] = read_slot(params, tile.token, tile.head, Slots::number(i));
      }
    }
  }

  /// Calls `write(step, offset_of(destination))` for each. Every lane of the warp must call it.
  template <typename Params, typename OffsetOf, typename Write>
  RT_FN void for_each(const Params& params, Step step, const OffsetOf& offset_of, const Write& write) const {
    if constexpr (copies == 0) {
      write(step, offset_of(SlotOffsets{}));
    } else {
      i64 held[Slots::each];
#pragma unroll
      for (int i = 0; i < Slots::each; ++i) {
        const i64 offset = offset_of(offsets(params, i));
        held[i] = copies == 1 || slots_.own[i].has_row(params.slots) ? offset : nowhere;
      }
#pragma unroll
      for (int copy = 0; copy < copies; ++copy) {
        const i64 offset = Slots::from_holder(copy, held);
        const bool exists = copies == 1 ? slots_.own[0].has_row(params.slots) : is_somewhere(offset);
        write(Step{step.index, step.writes && exists}, offset);
      }
    }
  }

  /// Calls `write(offsets)` for only those slots that this lane holds, and that exist.
  template <typename Write>
  RT_FN void for_each_held(const ScatterParams& params, const Write& write) const {
#pragma unroll
    for (int i = 0; i < Slots::each; ++i) {
      if (Slots::holds(i) && slots_.own[i].has_row(params.slots)) write(offsets(params, i));
    }
  }

  template <typename Params, typename Write>
  RT_FN void for_each_row(const Params& params, Step step, const Write& write) const {
    for_each(params, step, [](const SlotOffsets& to) { return to.row; }, write);
  }

  template <typename Params>
  RT_FN void count_bad(const Params& params, const Tile& tile, Step step) const {
    if constexpr (copies != 0) slots_.count_bad(params.slots, tile, step);
  }

 private:
  RT_FN SlotOffsets offsets(const ScatterParams& params, int i) const {
    const Slot slot = slot_of(params, slots_.own[i]);
    return {slot, params.rows.offset(slot), params.scales.offset(slot)};
  }

  Slots slots_;
};

/// A sink's ScatterParams, if it has any.
template <typename Spec>
RT_FN const auto& store_slots(const typename Spec::Params& params) {
  if constexpr (Spec::store_copies != 0) {
    return params.store_slots;
  } else {
    return params;
  }
}

template <typename Spec>
RT_FN const auto& quantize_slots(const typename Spec::Params& params) {
  if constexpr (Spec::quantize_copies != 0) {
    return params.quantize_slots;
  } else {
    return params;
  }
}

/// The live rows of all the experts, numbered one after another. Each block keeps the experts' ends in shared memory,
/// so that the grid can be as small as the GPU, whatever the capacity.
template <typename Spec>
class LiveRows {
 public:
  /// Every thread of the block calls it. `counts.limit` is one more than the capacity.
  RT_FN static void count(const Indices& counts, u32 experts, bool reports) {
    if (thread_index() < wave_size) {
      const u32 each = (experts + wave_size - 1) / wave_size, first = thread_index() * each;
      u32 sum = 0, bad = 0;
#pragma unroll 4
      for (u32 expert = first; expert < min(first + each, experts); ++expert) {
        const Index count(counts, expert);
        bad += count.is_bad(counts) ? 1 : 0;
        end_of(expert).store(sum += count.nearest_row(counts));
      }
      if (reports && bad != 0) platform::count_on_host(counts.bad, bad);
      const u32 before = add_up_lanes(sum).before;
      for (u32 expert = first; expert < min(first + each, experts); ++expert)
        end_of(expert).store(before + end_of(expert).template load<u32>());
    }
    block_barrier();
  }

  RT_FN static u32 total(u32 experts) { return end_of(experts - 1).template load<u32>(); }

  /// The row's place in its expert, and that expert.
  RT_FN static Division locate(u64 row, u32 experts) {
    const auto end = [](u32 expert) { return end_of(expert).template load<u32>(); };
    const u32 expert = first_above(static_cast<i64>(row), experts, end);
    return {row - (expert > 0 ? end(expert - 1) : 0), expert};
  }

 private:
  /// They are the last of the bytes that the host sets aside for reductions.
  RT_FN static Shared end_of(u32 expert) {
    return {Spec::reduction_bytes + (expert - most_experts) * u32{sizeof(u32)}};
  }
};

}  // namespace rt::builtin
