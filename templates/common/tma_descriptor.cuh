// Changing a TMA descriptor on the device, which takes sm_90a. The map must have been made `rewritable`.
//
// The engine reads descriptors from global memory, through a cache of its own. There are two ways to get one there:
//
//   copy to shared memory, replace, wave_barrier, copy_and_release (a whole warp), acquire
//   copy to global memory, replace, release, acquire
//
// The thread that starts copies is the one that acquires. Copies that use the old contents must have ended first.
#pragma once

#include "common/tma.cuh"

namespace rt::builtin::tma {

RT_FN void prefetch(const Descriptor* descriptor) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(descriptor) : "memory");
}

/// `place` is aligned to 128 bytes.
RT_FN Descriptor* descriptor_at(Shared place) {
  return reinterpret_cast<Descriptor*>(platform::shared_address(place.offset, sizeof(Descriptor), true));
}

/// To shared or global memory, by one thread.
RT_FN void copy_descriptor(Descriptor* to, const Descriptor& from) { *to = from; }

/// `address` is a multiple of 16.
RT_FN void replace_address(Descriptor* descriptor, const void* address) {
  asm volatile("tensormap.replace.tile.global_address.b1024.b64 [%0], %1;" ::"l"(descriptor), "l"(address) : "memory");
}

/// As a tensor has them: outermost first, with no size of 0.
template <int rank, int dimension = 0>
RT_FN void replace_shape(Descriptor* descriptor, const u32 (&shape)[rank]) {
  asm volatile("tensormap.replace.tile.global_dim.b1024.b32 [%0], %1, %2;" ::"l"(descriptor), "n"(dimension),
               "r"(shape[rank - 1 - dimension])
               : "memory");
  if constexpr (dimension + 1 < rank) replace_shape<rank, dimension + 1>(descriptor, shape);
}

/// Of every axis but the last, outermost first, in bytes that are multiples of 16.
template <int count, int dimension = 0>
RT_FN void replace_strides(Descriptor* descriptor, const u64 (&bytes)[count]) {
  // Before CUDA 12.5 the instruction took a stride without its four low bits.
  constexpr int shift = __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 5 ? 4 : 0;
  asm volatile("tensormap.replace.tile.global_stride.b1024.b64 [%0], %1, %2;" ::"l"(descriptor), "n"(dimension),
               "l"(bytes[count - 1 - dimension] >> shift)
               : "memory");
  if constexpr (dimension + 1 < count) replace_strides<count, dimension + 1>(descriptor, bytes);
}

RT_FN void release_descriptors() { asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory"); }

RT_FN void copy_and_release(Descriptor* to, Shared from) {
  asm volatile(
      "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(
          to),
      "r"(platform::shared_window(from.offset))
      : "memory");
}

RT_FN void acquire(const Descriptor* descriptor) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(descriptor) : "memory");
}

}  // namespace rt::builtin::tma
