// Compiling for NVIDIA. The output is machine code, never PTX, which a driver older than the compiler would reject.
#pragma once

#include <atomic>

#include "backends/gpu/rtc.h"
#include "base/once.h"
#include "core/backend.h"

namespace rtk {

/// "sm_90" and "sm_90a" both give sm_90a; from sm_100 on, a suffix is dropped. What is not spelt like an architecture
/// is refused.
Target cuda_target(std::string_view arch);

class CudaCompiler final : public Compiler {
 public:
  /// Tells it the driver's major version, so that it can prefer an NVRTC whose output that driver loads.
  void expect_driver(int major) { driver_major_ = major; }

  std::string version() override { return nvrtc().version(); }
  std::vector<std::string> flags(const Target& target) override;
  std::string compile(const Program& source, const Target& target) override;
  Inspection inspect(const Program& source, const Target& target) override;

 private:
  const Rtc& nvrtc();
  void check_knows(const Target& target);

  Once<Rtc> nvrtc_;
  std::atomic<int> driver_major_ = 0;
};

}  // namespace rtk
