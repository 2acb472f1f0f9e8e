// store on the CPU: the values so far, as f16, bf16 or f32.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/cpu/destinations.h"

namespace rt::builtin {

/// Before the rotation, or before a quantiser that has none.
template <typename Spec>
class EarlyStore : public Stage<Spec> {
  using T = typename Spec::In;
  using Out = typename Spec::Out;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    out_ = row.in<Out>(this->params_.store);
    if constexpr (Spec::store_copies != 0) destinations_.read(this->params_.store_slots, row);
  }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& /*inputs*/, Place place) const {
    if (!place.writes) return values;
    for (const auto& destination : destinations_) {
      Out* const to = out_ + destination.shift + place.column;
      if constexpr (is_same<Out, T>) {
        store_first(to, values, place.count);
      } else {
        store_first(to, narrow_pair<Out>(widen_lanes<T>(values)), place.count);
      }
    }
    return values;
  }

 private:
  Out* out_ = nullptr;
  Destinations<Spec::store_copies> destinations_;
};

/// After the rotation, or last. It is a sink, as rows/cpu/kernel.h describes one.
template <typename Spec>
class Store {
  using Params = typename Spec::Params;
  using Out = typename Spec::Out;

 public:
  /// The stages before have rounded their results already, and given them the one NaN.
  static constexpr bool takes_unrotated = Spec::is_fused && is_same<Out, typename Spec::In>;

  struct Buffers {
    alignas(line_bytes) f32 values[Spec::chunk];
  };

  RT_FN Store(const Params& params, Buffers& buffers) : params_(params), buffers_(buffers) {}

  RT_FN void start(RowIndex row) {
    out_ = row.in<Out>(params_.store);
    streaming_ = Spec::store_copies == 0 && params_.walk.streaming && can_stream(out_);
    if constexpr (Spec::store_copies != 0) destinations_.read(params_.store_slots, row);
  }

  RT_FN i64 stretch() const { return params_.walk.n; }
  RT_FN bool measures_first() const { return false; }
  RT_FN f32* room() const { return buffers_.values; }

  RT_FN void take(Chunk chunk, i64 at, Pair pair, int count) const {
    stores_afterwards ? store(room() + at, pair) : put(chunk.first + at, narrow_pair<Out>(pair), count);
  }

  RT_FN void finish(Chunk chunk, bool /*writes*/) const {
    if constexpr (stores_afterwards) write_floats(chunk, room());
  }

  RT_FN void write_floats(Chunk chunk, const f32* from) const {
    in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
      put(chunk.first + at, narrow_pair<Out>(load<Pair>(from + at)), count);
    });
  }

  RT_FN void write(Chunk chunk, const Out* from, bool /*writes*/) const {
    in_steps<pair_lanes>(
        chunk.count, [&](i64 at, int count) RT_INLINE { put(chunk.first + at, load_packed(from + at, count), count); });
  }

 private:
  /// A wide rotation's last pass gives Pairs that lie kilobytes apart. Streaming them in order instead saves a fifth of
  /// the time at a width of 4096, and costs time at 1024.
  static constexpr bool stores_afterwards = Spec::width >= 4096;

  RT_FN void put(i64 column, Packed<Out> packed, int count) const {
    for (const auto& destination : destinations_) {
      Out* const to = out_ + destination.shift + column;
      count == pair_lanes ? store_or_stream(to, packed, streaming_) : store_first(to, packed, count);
    }
  }

  const Params& params_;
  Buffers& buffers_;
  Out* out_ = nullptr;
  bool streaming_ = false;
  Destinations<Spec::store_copies> destinations_;
};

}  // namespace rt::builtin
