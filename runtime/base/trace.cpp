#include "base/trace.h"

#include <stdlib.h>  // Before the macro below, which would rename what it declares.

#if __has_include(<nvtx3/nvToolsExt.h>)

// NVTX loads the library that a variable names, which a set-user-ID program must not do.
#define getenv secure_getenv
#include <nvtx3/nvToolsExt.h>
#undef getenv

namespace rtk {

TraceRange::TraceRange(const std::string& name) {
  // Left to itself, NVTX fills in its table of functions while other threads read it.
  [[maybe_unused]] static const bool is_ready = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(("rtkernels: " + name).c_str());
}

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace rtk

#else

rtk::TraceRange::TraceRange(const std::string& /*name*/) {}
rtk::TraceRange::~TraceRange() = default;

#endif
