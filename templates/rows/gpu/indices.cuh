// Indices on a GPU: counting the bad ones, a sink's slots, and the live rows of experts.
#pragma once

#include "route/params.h"
#include "rows/gpu/cursor.cuh"
#include "rows/indices.h"

namespace rt::builtin {

/// All the lanes of all the rows that share an index call it, and one of them counts.
template <typename Spec>
RT_FN void count_if_bad(const Index& index, const Indices& indices, const Tile& tile, Step step) {
  if (!index.is_bad(indices)) [[likely]]
    return;
  const bool is_first_row =
      (indices.tensor.token_stride != 0 || tile.token == 0) && (indices.tensor.head_stride != 0 || tile.head == 0);
  const bool is_first_lane = tile.column == 0 && tile.segment == 0 && thread_index() % Spec::lanes == 0;
  if (is_first_row && is_first_lane && step.writes && indices.bad != nullptr) platform::count_on_host(indices.bad);
}

/// Where a sink writes a row: to its own place, or if it has `copies`, to that many slots. `params` are ScatterParams
/// only then.
template <typename Spec, int copies>
class Destinations {
 public:
  template <typename Params>
  RT_FN void read(const Params& params, const Tile& tile) {
    if constexpr (copies != 0 && Spec::routed_slots >= 0) {
      const Shared own{Spec::routed_slots + static_cast<u32>(tile.token) % tokens_at_once * copies * u32{sizeof(i32)}};
      targets_.take([&](int copy) { return own.load<i32>(copy * sizeof(i32)); });
    } else if constexpr (copies != 0) {
      targets_.read(params, tile.token, tile.head);
    }
  }

  /// Calls `write(step, slot, offset of the row, offset of its scales)`.
  template <typename Params, typename Write>
  RT_FN void for_each(const Params& params, Step step, const Write& write) const {
    if constexpr (copies == 0) {
      write(step, Slot{}, 0, 0);
    } else {
      targets_.for_each(params, [&](bool exists, Slot slot) {
        write(Step{step.index, step.writes && exists}, slot, params.rows.offset(slot), params.scales.offset(slot));
      });
    }
  }

  template <typename Params>
  RT_FN void count_bad(const Params& params, const Tile& tile, Step step) const {
    if constexpr (copies != 0) {
#pragma unroll
      for (const Index& slot : targets_.slots()) count_if_bad<Spec>(slot, params.slots, tile, step);
    }
  }

 private:
  Conditional<copies != 0, Targets<copies>, None> targets_;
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
      u32 sum = 0;
#pragma unroll 8
      for (u32 expert = first; expert < min(first + each, experts); ++expert) {
        const Index count(counts, expert);
        if (reports && count.is_bad(counts)) platform::count_on_host(counts.bad);
        end_of(expert).store(sum += static_cast<u32>(min(max(count.value, i64{0}), counts.limit - 1)));
      }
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
