// T(act(gate)) on the CPU, a Pair at a time. A 16-bit gate looks its result up in a table of all 65,536, which is
// faster than the logistic's steps. Real gates have few exponents, so little of the table is in use at once.
#pragma once

#include "rows/activation.h"
#include "rows/cpu/pairs.h"

namespace rt::builtin {

template <Activation activation, typename T>
class CpuActivation {
 public:
  /// A kernel's first call fills its table.
  RT_FN CpuActivation() {
    static const Table table;
    results_ = table.results;
  }

  /// The lanes are in the order in which T unpacks.
  RT_FN Pair of(const T* gates, int count) const {
    if (count == pair_lanes) return unpack<T>(look_up(gates));
    Packed<T> found = 0;
    for (int i = 0; i < count; ++i) found[i] = results_[gates[i].bits];
    return unpack<T>(found);
  }

 private:
  struct Table {
    static constexpr int size = 1 << 16;

    Table() {
      for (int bits = 0; bits < size; ++bits)
        results[bits] = narrow<T>(activate<activation, T>(widen(T{static_cast<u16>(bits)}))).bits;
    }

    u16 results[size];
  };

  /// One load reads two gates, and each 16 bytes are filled by themselves, since x86 inserts into no other part of a
  /// register. With a gather instruction instead, a whole kernel takes 30% longer on a Zen 3.
  RT_FN Packed<T> look_up(const T* gates) const {
    Simd<u16, 8> runs[pair_lanes / 8] = {};
#pragma unroll
    for (int i = 0; i < pair_lanes; i += 2) {
      const u32 two = load<u32>(gates + i);
      runs[i / 8][i % 8] = results_[two & 0xffff];
      runs[i / 8][i % 8 + 1] = results_[two >> 16];
    }
    for (auto& run : runs) run = opaque(run);
    return bit_cast<Packed<T>>(runs);
  }

  const u16* results_;
};

template <Activation activation>
class CpuActivation<activation, f32> {
 public:
  RT_FN Pair of(const f32* gates, int count) const {
    return bit_cast<Pair>(
        convert_lanes(load_first<Pair>(gates, count), [](f32 g) RT_INLINE { return activate<activation, f32>(g); }));
  }
};

}  // namespace rt::builtin
