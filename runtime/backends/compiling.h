// What calling any of the compilers takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rtk {

/// As C takes a list of strings, with a null at the end.
std::vector<const char*> c_strings(const std::vector<std::string>& strings);

/// Runs `work` on a thread of its own, and waits for it. A compiler recurses through megabytes of stack, and a cold
/// call may come from a server's thread or fiber that has 64 KiB.
void on_large_stack(const std::function<void()>& work);

}  // namespace rtk
