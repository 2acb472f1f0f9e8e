// Carries the library's log to Python's `logging`.
#pragma once

#include <atomic>

namespace rtpy {

/// The library logs while it holds locks, for which a thread with the GIL may be waiting. So lines are only queued
/// there, and are delivered when a call returns to Python, or by a thread of their own if Python knows none.
class Log {
 public:
  static void start();

  /// With the GIL.
  static void deliver() noexcept {
    if (waiting_.load(std::memory_order_relaxed) != nullptr) deliver_waiting();
  }

 private:
  struct Line;

  static void take(void* user, int level, const char* message) noexcept;
  static void deliver_waiting() noexcept;
  static void stop();

  static inline std::atomic<Line*> waiting_ = nullptr;  // Newest first.
  static inline std::atomic<bool> has_courier_ = false;
};

}  // namespace rtpy
