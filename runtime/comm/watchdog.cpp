#include "comm/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/exit_gate.h"
#include "base/fork_gate.h"
#include "base/log.h"

namespace rtk {
namespace {

constexpr std::chrono::milliseconds period{20};

struct Watched {
  std::shared_ptr<Resources> resources;
  u32 logged_failure = 0;

  bool is_abandoned() const { return resources.use_count() == 1; }
};

struct Watchdog {
  std::mutex mutex;
  std::vector<Watched> ranks;
  pid_t runs_in = 0;  // A forked child inherits no thread.
};

Watchdog& watchdog() {
  static auto& instance = *new Watchdog;  // Never destroyed: its thread may run while the process exits.
  return instance;
}

void inspect(Watched& rank) {
  Resources& resources = *rank.resources;
  const rt::device::LamportView& view = resources.view;
  if (const std::scoped_lock lock(resources.mutex); !resources.nccl.empty() && !resources.nccl.back()->has_ended()) {
    Nccl& nccl = *resources.nccl.back();
    const double seconds = nccl.seconds_in_call();
    if (seconds * 1e9 > static_cast<double>(view.timeout_ns)) stop_rank(view, rt::device::nccl_timed_out);
    if (seconds > 0 && status_of(view) != 0) nccl.end();
  }
  const u32 failure = status_of(view);
  if (std::exchange(rank.logged_failure, failure) != failure && failure != rt::device::aborted) check_status(view);
}

/// Freeing waits for the device, and so perhaps for a call that only the watchdog can end.
void free_elsewhere(std::shared_ptr<Resources> resources) {
  std::thread([last = std::move(resources)]() mutable {
    auto* const held = new std::shared_ptr<Resources>(std::move(last));
    try {
      const NoFork no_fork;
      const NoExit no_exit;
      delete held;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the process is exiting, which frees them too.
    }
  }).detach();
}

/// Returns whether there is still a rank to watch.
bool go_round() {
  const NoFork no_fork;
  const std::scoped_lock lock(watchdog().mutex);
  for (Watched& rank : watchdog().ranks) {
    try {
      inspect(rank);
      if (rank.is_abandoned()) free_elsewhere(std::move(rank.resources));
    } catch (const std::exception& error) {
      log(LogLevel::error, error.what());
    }
  }
  std::erase_if(watchdog().ranks, [](const Watched& rank) { return !rank.resources; });
  if (watchdog().ranks.empty()) watchdog().runs_in = 0;
  return watchdog().runs_in != 0;
}

}  // namespace

void watch(const std::shared_ptr<Resources>& resources) {
  const NoFork no_fork;
  const std::scoped_lock lock(watchdog().mutex);
  if (std::ranges::count(watchdog().ranks, resources, &Watched::resources) == 0)
    watchdog().ranks.push_back({resources});
  if (watchdog().runs_in == getpid()) return;
  std::thread([] {
    while (go_round()) std::this_thread::sleep_for(period);
  }).detach();
  watchdog().runs_in = getpid();
}

void release(std::shared_ptr<Resources> resources) {
  std::shared_ptr<Resources> last;  // Freed once the lock is released.
  const NoFork no_fork;
  const std::scoped_lock lock(watchdog().mutex);
  if (!is_in_a_graph(resources))
    std::erase_if(watchdog().ranks, [&](const Watched& rank) { return rank.resources == resources; });
  if (resources.use_count() == 1) last = std::move(resources);
  resources.reset();
}

}  // namespace rtk
