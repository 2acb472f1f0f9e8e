// Work that nobody waits for, done at a low priority by threads that exist only while there is some.
#pragma once

#include <deque>
#include <functional>
#include <mutex>

namespace rtk {

/// A forked child starts with no jobs. Once the process is exiting, no job is begun.
class SpareThreads {
 public:
  /// A job must not throw.
  using Job = std::function<void()>;
  enum class Turn : bool { last, next };

  SpareThreads() = default;
  SpareThreads(const SpareThreads&) = delete;
  SpareThreads& operator=(const SpareThreads&) = delete;

  /// Drops the jobs that wait, and waits for those that run.
  ~SpareThreads();

  /// Returns false if there is no thread to do it, and none can be started.
  bool add(Job job, Turn turn);

  /// Drops the jobs that wait.
  void clear();

  bool is_idle();

 private:
  template <typename Body>
  auto locked(const Body& body);

  bool start_thread();
  void work();

  std::mutex mutex_;
  std::deque<Job> jobs_;
  int threads_ = 0;
  int generation_ = 0;
};

}  // namespace rtk
