// How a GPU template that was compiled for the CPU reaches the emulator. Both sides include this.
#pragma once

namespace emulator {

enum class Scope : unsigned char { warp, block, cluster };

struct Place {
  unsigned thread;
  unsigned threads;
  unsigned block;
  unsigned blocks;
};

struct Hooks {
  const Place* (*place)();
  void (*barrier)(Scope scope);
  unsigned (*shuffle_xor)(unsigned value, int lane_mask);
  unsigned (*shuffle_from)(unsigned value, int lane, int width);
  unsigned (*warp_max)(unsigned value);
  void (*pause)();
  unsigned long (*nanoseconds)();

  unsigned char* (*shared)(unsigned offset, unsigned bytes, bool write);

  /// For accesses that an mbarrier orders, which the race detector does not follow. `rank` is a block of the cluster,
  /// or -1 for the thread's own.
  unsigned char* (*unwatched)(int rank, unsigned offset, unsigned bytes);
  void (*global)(const void* address, unsigned bytes, bool write);

  void (*copy_async)(unsigned offset, const void* from);
  void (*commit_copies)();
  void (*wait_for_copies)(int pending);
};

/// The type of an emulated kernel's entry point, which runs one thread.
using Entry = void (*)(const void* params, const Hooks* hooks);

}  // namespace emulator
