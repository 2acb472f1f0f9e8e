// How many threads this process can keep busy.
#pragma once

#include <string>

namespace rtk {

/// The cores that it may run on, or as many as its container's CPU quota pays for, rounded up. `root` stands for "/".
int usable_cores(const std::string& root = "");

}  // namespace rtk
