// What the CPU measures with: host memory and the wall clock.
#pragma once

#include <memory>

#include "core/backend.h"

namespace rtk {

std::unique_ptr<Harness> make_cpu_harness();

}  // namespace rtk
