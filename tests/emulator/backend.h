// The emulator as one more backend: the GPU templates themselves, compiled by the CPU backend's compiler.
#pragma once

#include <memory>

#include "core/backend.h"

namespace emulator {

/// Warps of 32 make a GPU like Hopper, with clusters, whose device is cuda:0. Warps of 64 make hip:0, with 64 KiB of
/// shared memory and a grid so small that every kernel has to loop. Each launch runs under another seeded schedule.
std::unique_ptr<rtk::Backend> make_backend(int wave_size);

}  // namespace emulator
