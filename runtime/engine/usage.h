// The manifest lines that a process's calls have needed. Every call is noted, so that takes no lock and no allocation.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "core/op.h"

namespace rtk {

class Usage {
 public:
  /// A model has a few row lengths for one set of options. Beyond this many they change with the requests, and one line
  /// leaves them open.
  static constexpr int most_lines_alike = 32;

  struct Line {
    std::atomic<bool> is_written = false;
    Problem first;  // The first call.
    u64 shape = 0;  // A hash of that call's open sizes.
    std::atomic<bool> has_other_shapes = false;
    std::atomic<bool> fell_back = false;

    // A wide line stands for all that share a general variant, and counts them.
    bool is_wide = false;
    std::atomic<int> members = 0;
  };

  /// The call's line, or null if there is no room for it.
  Line* note(const Problem& call, const Target& target);

  /// The lines that would have warmed up every call so far, on any device.
  std::vector<Problem> manifest() const;

  std::vector<Problem> fallen_back() const;

 private:
  static constexpr std::size_t capacity = 1024;

  Line* find(u64 tag);
  Line* add(u64 tag, const Problem& call, u64 shape, bool is_wide);

  std::array<std::atomic<u64>, capacity> tags_{};
  std::array<Line, capacity> lines_;
  std::atomic<bool> has_overflowed_ = false;
};

}  // namespace rtk
