#include "base/spare_threads.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

#include "base/exit_gate.h"
#include "base/fork_gate.h"
#include "base/settings.h"

namespace rtk {
namespace {

constexpr int most_threads = 2;

/// On a busy core, that is a tenth of an ordinary thread's share. Less would keep fork() and exit() waiting for long.
constexpr int niceness = 10;

/// A thread inherits its maker's policy, which in a server may be a real-time one. On Linux both calls affect only the
/// calling thread, and those that it starts.
void step_back() {
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
  setpriority(PRIO_PROCESS, 0, std::max(getpriority(PRIO_PROCESS, 0), niceness));
  pthread_setname_np(pthread_self(), "rtk-compile");
}

}  // namespace

template <typename Body>
auto SpareThreads::locked(const Body& body) {
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(generation_, fork_generation()) != fork_generation()) {
    jobs_.clear();
    threads_ = 0;
  }
  return body();
}

SpareThreads::~SpareThreads() {
  clear();
  while (!is_idle()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

bool SpareThreads::add(Job job, Turn turn) {
  return locked([&] {
    if (threads_ < std::clamp(num_threads() - 1, 1, most_threads) && start_thread()) ++threads_;
    if (threads_ > 0) jobs_.insert(turn == Turn::next ? jobs_.begin() : jobs_.end(), std::move(job));
    return threads_ > 0;
  });
}

void SpareThreads::clear() {
  locked([&] { jobs_.clear(); });
}

bool SpareThreads::is_idle() {
  return locked([&] { return threads_ == 0; });
}

/// The thread blocks every signal, so that the server's handlers run where it expects them.
bool SpareThreads::start_thread() {
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  bool started = true;
  try {
    std::thread(&SpareThreads::work, this).detach();
  } catch (const std::system_error&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  return started;
}

void SpareThreads::work() {
  step_back();
  const auto take = [&] {
    Job job;
    if (jobs_.empty() || is_exiting()) {
      --threads_;
    } else {
      job = std::move(jobs_.front());
      jobs_.pop_front();
    }
    return job;
  };
  while (const Job job = locked(take)) job();
}

}  // namespace rtk
