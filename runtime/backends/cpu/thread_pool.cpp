#include "backends/cpu/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <memory>

#include "backends/cpu/task_buffers.h"
#include "base/stopwatch.h"

namespace rtk {
namespace {

/// Back-to-back calls find the workers awake; an idle process has them asleep.
constexpr double spin_microseconds = 50;

/// The host may have set flush-to-zero or another rounding mode on its thread.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    fegetmode(&saved_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { fesetmode(&saved_); }

 private:
  femode_t saved_{};
};

// Bare futexes, because the standard library's keep state of their own that would not survive a fork.
void wait_while(const std::atomic<int>& word, int value) {
  for (const Stopwatch spin; word.load(std::memory_order_acquire) == value;) {
    if (spin.microseconds() > spin_microseconds) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
  }
}

void wake(const std::atomic<int>& word, int count) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, count); }

struct Job {
  Task task;
  const void* params;
  i64 count;
  alignas(64) std::atomic<i64> next = 0;

  void work(const TaskBuffers& buffers) {
    const DefaultArithmetic arithmetic;
    for (i64 index = 0; (index = next.fetch_add(1, std::memory_order_relaxed)) < count;)
      task(params, index, buffers.memory());
  }
};

std::atomic<bool> taken = false;
std::atomic<int> workers = 0;
std::atomic<int> tickets = 0;  // A worker that takes one joins the job.
std::atomic<int> helping = 0;  // Tickets that are not yet done with.
Job* job = nullptr;

void* serve(void* buffers) {
  pthread_setname_np(pthread_self(), "rtkernels");
  while (true) {
    wait_while(tickets, 0);
    if (int left = tickets.load(); left == 0 || !tickets.compare_exchange_weak(left, left - 1)) continue;
    job->work(*static_cast<const TaskBuffers*>(buffers));
    if (--helping == 0) wake(helping, 1);
  }
}

void forget_workers() {
  taken = false;
  workers = tickets = helping = 0;
}

/// With every signal blocked, so that the host's handlers stay on its own threads.
bool start_worker() {
  auto buffers = std::make_unique<TaskBuffers>();
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, serve, buffers.get()) == 0 && pthread_detach(thread) == 0;
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  if (started) std::ignore = buffers.release();  // A worker never ends.
  return started;
}

}  // namespace

void start_workers(int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, forget_workers); });
  for (int count = workers; count < threads - 1; count = workers) {
    if (workers.compare_exchange_strong(count, count + 1) && !start_worker()) {
      --workers;
      return;
    }
  }
}

void run_tasks(Task task, const void* params, i64 count, int threads) {
  const TaskBuffers buffers;
  Job mine{task, params, count};
  const int helpers = static_cast<int>(std::min<i64>(threads, count)) - 1;
  if (helpers > 0) start_workers(helpers + 1);
  if (helpers <= 0 || taken.exchange(true)) {
    mine.work(buffers);
    return;
  }

  job = &mine;
  helping = helpers;
  tickets = helpers;
  wake(tickets, helpers);
  mine.work(buffers);
  for (int left = helping -= tickets.exchange(0); left != 0; left = helping) wait_while(helping, left);
  job = nullptr;
  taken = false;
}

}  // namespace rtk
