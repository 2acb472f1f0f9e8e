// Ranks on the CPU: threads share memory as it is, and processes map one another's.
#pragma once

#include "core/transport.h"

namespace rtk {

std::unique_ptr<Transport> make_cpu_transport();

}  // namespace rtk
