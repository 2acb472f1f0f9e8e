// The CPU plug-in and ROCm's compiler (comgr) each bring a clang. If they also share one libLLVM, the second clang
// registers its options again, and LLVM aborts the process.
#pragma once

#include <string>

namespace rtk {

/// Throws ErrorKind::unavailable if loading `path`, which is one of the two, would do that.
void check_llvm_clash(const std::string& path);

}  // namespace rtk
