// Ranks on the CPU: threads share memory as it is, and processes map one another's.
#pragma once

#include "core/fabric.h"

namespace rtk {

std::unique_ptr<Fabric> make_cpu_fabric();

}  // namespace rtk
