// What a GPU measures with, in the current context. It times replays of a graph, so the host's speed does not count.
#pragma once

#include <memory>

#include "backends/gpu/driver.h"
#include "core/backend.h"

namespace rtk {

std::unique_ptr<Harness> make_gpu_harness(const GpuDriver& driver);

}  // namespace rtk
