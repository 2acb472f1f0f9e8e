// The Workbench of the CPU: host memory and the wall clock.
#pragma once

#include <memory>

#include "core/backend.h"

namespace rtk {

std::unique_ptr<Workbench> make_cpu_workbench();

}  // namespace rtk
