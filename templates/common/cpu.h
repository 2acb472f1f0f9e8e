// The vocabulary of CPU templates. A kernel is a struct with `Params` and `run(params, task)`; the tasks of a launch
// run on the thread pool in any order. The caller's thread takes tasks too, and may have little stack. So a kernel
// with large arrays gathers them in a type `Buffers`, and gets one, uninitialised, as a third argument.
#pragma once

#include "common/base.h"
#include "common/convert.h"

#define RT_KERNEL(name, ...)                                                                  \
  extern "C" void name(const void* RT_params, ::rt::builtin::i64 RT_task, void* RT_buffers) { \
    ::rt::builtin::platform::run_task<__VA_ARGS__>(RT_params, RT_task, RT_buffers);           \
  }

namespace rt::builtin {

/// The first `count` lanes, and zeros after them. A count that is known to be all of them costs nothing.
template <typename V>
RT_FN V load_first(const void* from, int count) {
  V value = 0;
  __builtin_memcpy(&value, from, count * sizeof(value[0]));
  return value;
}

template <typename V>
RT_FN void store_first(void* to, V value, int count) {
  __builtin_memcpy(to, &value, count * sizeof(value[0]));
}

#if !defined(RT_SIMD_BYTES)  // Any width works on any processor, so one machine can test them all.
#if defined(__AVX512BW__)
#define RT_SIMD_BYTES 64
#elif defined(__AVX2__)
#define RT_SIMD_BYTES 32
#else
#define RT_SIMD_BYTES 16
#endif
#endif

// An x86 instruction at that width, where the processor has one.
#if defined(__AVX512BW__) && RT_SIMD_BYTES == 64
#define RT_X86(instruction) __builtin_ia32_##instruction##512
#elif defined(__AVX2__) && RT_SIMD_BYTES == 32
#define RT_X86(instruction) __builtin_ia32_##instruction##256
#endif

constexpr int simd_bytes = RT_SIMD_BYTES;
constexpr int line_bytes = 64;

template <typename T, int lanes>
using Simd = T __attribute__((ext_vector_type(lanes)));

/// At any alignment.
template <typename T>
RT_FN T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
RT_FN void store(void* to, const T& value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

template <typename T, T... lane>
struct Lanes {
  template <typename Pick, typename V>
  RT_FN static auto shuffle(V a, V b) {
    return __builtin_shufflevector(a, b, Pick{}(lane)...);
  }
};

/// Lane i of the result is lane `pick(i)` of a and b laid end to end. `pick` is a lambda that captures nothing.
template <int lanes, typename V, typename Pick>
RT_FN auto shuffle(V a, V b, Pick /*pick*/) {
  return __make_integer_seq<Lanes, int, lanes>::template shuffle<Pick>(a, b);
}

/// The bits of `convert(lane)` for each lane. The compiler vectorises the loop, so scalar conversions serve here too.
template <typename From, int lanes, typename Convert>
RT_FN auto convert_lanes(Simd<From, lanes> vector, const Convert& convert) {
  using To = Bits<sizeof(convert(From{}))>;
  alignas(sizeof(vector)) From from[lanes];
  To to[lanes];
  *reinterpret_cast<Simd<From, lanes>*>(from) = vector;
#pragma clang loop vectorize_width(lanes) unroll(disable)
  for (int lane = 0; lane < lanes; ++lane) to[lane] = bit_cast<To>(convert(from[lane]));
  return load<Simd<To, lanes>>(to);
}

/// The lanes hold the bits of elements of type T.
template <typename T, typename Lane, int lanes>
RT_FN Simd<f32, lanes> widen_lanes(Simd<Lane, lanes> packed) {
  if constexpr (is_same<T, f32>)
    return bit_cast<Simd<f32, lanes>>(packed);
  else
    return bit_cast<Simd<f32, lanes>>(convert_lanes(packed, [](Lane bits) { return widen(bit_cast<T>(bits)); }));
}

/// Reads `count` elements, as `load_first` does.
template <int lanes, typename T>
RT_FN Simd<f32, lanes> widen_lanes(const T* from, int count = lanes) {
  return widen_lanes<T>(load_first<Simd<Bits<sizeof(T)>, lanes>>(from, count));
}

RT_FN void prefetch(const void* from, i64 bytes) {
  const u64 first = reinterpret_cast<u64>(from);
  for (u64 line = first & -u64{line_bytes}; line < first + bytes; line += line_bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
  }
}

/// A memcpy whose whole cache lines bypass the cache, so that they are not first read from memory. It pays when the
/// output is too large to stay there anyway. A task that uses it ends with `finish_streaming`.
RT_FN void stream_out(void* destination, const void* source, i64 bytes) {
  using Chunk = Simd<u8, simd_bytes>;
  auto* const to = static_cast<u8*>(destination);
  const auto* const from = static_cast<const u8*>(source);
  const i64 head = min<i64>(-reinterpret_cast<u64>(to) % line_bytes, bytes);
  const i64 tail = head + (bytes - head) / line_bytes * line_bytes;
  if (head > 0) __builtin_memcpy(to, from, head);
#pragma unroll 2
  for (i64 at = head; at < tail; at += simd_bytes) {
    __builtin_nontemporal_store(load<Chunk>(from + at), reinterpret_cast<Chunk*>(to + at));
  }
  if (tail < bytes) __builtin_memcpy(to + tail, from + tail, bytes - tail);
}

RT_FN bool can_stream(const void* to) { return reinterpret_cast<u64>(to) % simd_bytes == 0; }

/// The same for whole registers, if `streaming`, which takes `can_stream(to)`.
template <typename V>
RT_FN void store_or_stream(void* to, V value, bool streaming) {
  if (!streaming) return store(to, value);
  using Aligned [[gnu::aligned(simd_bytes)]] = V;
  __builtin_nontemporal_store(value, static_cast<Aligned*>(to));
  asm volatile("");  // Or the two stores are merged into an ordinary one.
}

RT_FN void finish_streaming() {
#if defined(__x86_64__)
  __builtin_ia32_sfence();
#endif
}

namespace platform {

template <typename Kernel>
RT_FN void run_task(const void* params, i64 task, void* __restrict buffers) {
  const auto& typed = *static_cast<const typename Kernel::Params*>(params);
  if constexpr (requires { typename Kernel::Buffers; }) {
    static_assert(sizeof(typename Kernel::Buffers) <= cpu_buffer_bytes);
    Kernel::run(typed, task, *static_cast<typename Kernel::Buffers*>(__builtin_assume_aligned(buffers, line_bytes)));
  } else {
    Kernel::run(typed, task);
  }
}

// For common/lamport.h. A word is all that has to be atomic.

extern "C" int sched_yield();
extern "C" int clock_gettime(int clock, i64 (*seconds_and_nanoseconds)[2]);

RT_FN Vector load_relaxed(const Vector* from) {
  return bit_cast<Vector>(Simd<u32, 4>(*reinterpret_cast<const volatile Simd<u32, 4>*>(from)));
}
RT_FN void store_relaxed(Vector* to, const Vector& v) {
  *reinterpret_cast<volatile Simd<u32, 4>*>(to) = bit_cast<Simd<u32, 4>>(v);
}
RT_FN u32 count_arrival(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL); }

RT_FN u64 nanoseconds() {
  constexpr int monotonic = 1;
  i64 now[2] = {};
  clock_gettime(monotonic, &now);
  return now[0] * 1'000'000'000 + now[1];
}

/// There may be more ranks than cores.
RT_FN void pause(u32 polls) {
  if (polls > 32) sched_yield();
}

}  // namespace platform
template <typename T>
using Register = Simd<T, simd_bytes / sizeof(T)>;

/// Hides how a register was computed, so that the compiler does not merge those steps with the next into slower ones.
template <typename V>
RT_FN V opaque(V value) {
#if defined(__AVX512BW__) || (defined(__AVX2__) && RT_SIMD_BYTES <= 32)
  asm("" : "+v"(value));
#endif
  return value;
}

/// Each word's low half times `low`, plus its high half times `high`. The halves are signed.
template <i16 low, i16 high>
RT_FN Register<i32> weigh_halves(Register<i32> words) {
#if defined(RT_X86)
  return RT_X86(pmaddwd)(bit_cast<Register<i16>>(words), bit_cast<Register<i16>>(Register<i32>(high << 16 | low)));
#else
  return (words << 16 >> 16) * low + (words >> 16) * high;
#endif
}

/// Two registers in one, with lanes of half the size, saturated. Each 16 bytes of it come from the same 16 of `a` and
/// then of `b`, since no x86 does better in one instruction.
template <typename From, int lanes>
RT_FN auto pack_saturated(Simd<From, lanes> a, Simd<From, lanes> b) {
  using To = Conditional<sizeof(From) == 4, i16, i8>;
#if defined(RT_X86)
  if constexpr (sizeof(From) == 4)
    return bit_cast<Register<To>>(RT_X86(packssdw)(a, b));
  else
    return bit_cast<Register<To>>(RT_X86(packsswb)(a, b));
#else
  using Both = Simd<From, 2 * lanes>;
  constexpr int run = 16 / sizeof(From);
  constexpr From limit = (1 << (8 * sizeof(To) - 1)) - 1;
  const Both both =
      shuffle<2 * lanes>(a, b, [](int lane) { return lane / run % 2 * lanes + lane / run / 2 * run + lane % run; });
  return __builtin_convertvector(__builtin_elementwise_min(__builtin_elementwise_max(both, Both(~limit)), Both(limit)),
                                 Register<To>);
#endif
}

}  // namespace rt::builtin
