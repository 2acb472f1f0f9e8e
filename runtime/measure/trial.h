// Checking a kernel against its op's reference, in buffers of our own.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/backend.h"
#include "measure/placement.h"

namespace rtk {

/// Outputs start as random bytes, between guards of more. Inputs end exactly where their allocation does, so that a
/// memory checker sees a read past one.
class Trial {
 public:
  /// May change the inputs in host memory, before the reference sees them.
  using Edit = std::function<void(const Call& on_host)>;

  enum class Expect : bool { reference, nothing_yet };

  Trial(Executor& executor, const Placement& placement, u64 seed, Fill fill, const Edit& edit = {},
        Expect expect = Expect::reference);

  const Call& call() const { return on_device_; }
  Harness& harness() { return *harness_; }
  void* stream() { return harness_->stream(); }

  /// Puts the outputs back as they were at the start.
  void reset();

  /// In place of the reference's.
  void expect_present_outputs();

  /// The first way in which the outputs and their guards differ from the reference's. Two NaNs of 16 bits or more
  /// count as equal, unless the op only moves bytes, and so do numbers within their operand's tolerance.
  std::optional<std::string> mismatch();

 private:
  struct Buffer {
    int operand = 0;
    i64 first = 0;  // Of the tensor, in bytes.
    u8* device = nullptr;
    std::vector<u8> start;
    std::vector<u8> expected;
  };

  std::optional<std::string> compare(const Buffer& buffer, std::vector<u8>& actual) const;

  std::unique_ptr<Harness> harness_;
  Call on_device_;
  std::vector<Buffer> outputs_;
};

}  // namespace rtk
