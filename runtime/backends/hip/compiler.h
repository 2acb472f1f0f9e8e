// Compiling for AMD.
#pragma once

#include "backends/hip/rocm.h"
#include "base/once.h"
#include "core/backend.h"

namespace rtk {

/// Features such as ":xnack-" are dropped: code that is compiled without them runs with any setting of them.
Target hip_target(std::string_view arch);

/// A whole number in a code object's metadata, such as ".wavefront_size"; -1 if it is not there.
int code_object_number(std::string_view code_object, std::string_view key);

class HipCompiler final : public Compiler {
 public:
  std::string version() override { return cat(hiprtc().version(), " with ", comgr().version()); }
  std::vector<std::string> flags(const Target& target) override;
  std::string compile(const Program& source, const Target& target) override;
  Inspection inspect(const Program& source, const Target& target) override;

 private:
  const Rtc& hiprtc() { return hiprtc_.get(load_hiprtc); }
  const Comgr& comgr();

  Once<Rtc> hiprtc_;
  Once<Comgr> comgr_;
};

}  // namespace rtk
