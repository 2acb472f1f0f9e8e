// Freezing, forking, exiting and being killed while the spare threads have much to compile.
#include <unistd.h>

#include <csignal>

#include "cache/upkeep.h"
#include "support/child.h"
#include "support/paper_gpu.h"

namespace test {
namespace {

constexpr int rounds = 100;

class FullQueue : public testing::Test, public ScopedBackground {
 protected:
  /// Each round has row lengths, and so sized kernels, of its own.
  static std::string problem(int round, int number) {
    return cat("rms_norm dtype=bf16 m=5 n=", 1032 + 8 * (3 * round + number));
  }

  static void fill_queue(const OnPaper& paper, int round) {
    paper.gpu->holds_spare_threads = true;
    for (int number = 0; number < 3; ++number) paper.call(problem(round, number));
    paper.gpu->holds_spare_threads = false;
    // So that even a slow build is caught while it writes to the cache.
    while (round % 2 == 1 && paper.engine->stats().compiles < 4) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(40 * round));
  }

  /// A child that hangs is ended by an alarm, which is sooner than exit() gives up on a thread that is stuck.
  static int status_of_child(const std::function<void()>& body) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child != 0) return status_of(child);
    alarm(25);
    _exit(error_of(body) == "no error" ? 0 : 1);
  }

  void TearDown() override {
    const Inventory cache = tend(DiskCache(settings()), "verify");
    EXPECT_GT(cache.entries.size(), rounds / 10);
    EXPECT_EQ(cache.damaged, std::vector<std::string>{});
  }
};

TEST_F(FullQueue, FreezingLeavesNothingRunning) {
  for (int round = 0; round < rounds; ++round) {
    const OnPaper paper;
    fill_queue(paper, round);
    paper.engine->freeze();
    ASSERT_EQ(paper.gpu->compiling_on_spare_threads, 0);
    const u64 compiles = paper.engine->stats().compiles;
    ASSERT_EQ(paper.call(problem(round, 2)), paper.best_kernel(problem(round, 2)));
    paper.let_spare_threads_finish();
    ASSERT_EQ(paper.engine->stats().compiles, compiles);
  }
}

TEST_F(FullQueue, BothSidesOfAForkGoOnToTheirBestKernels) {
  for (int round = 0; round < rounds; ++round) {
    const OnPaper paper;
    const std::string last = problem(round, 2);
    const auto reaches_best = [&] {
      paper.call(last);
      paper.let_spare_threads_finish();
      return paper.call(last) == paper.best_kernel(last);
    };
    fill_queue(paper, round);
    ASSERT_EQ(status_of_child([&] {
#ifndef RTK_SANITIZED  // A sanitizer cannot start a thread in the child of a process that has several.
                if (!reaches_best()) _exit(1);
#endif
              }),
              0);
    ASSERT_TRUE(reaches_best());
  }
}

TEST_F(FullQueue, ExitWaitsOnlyForWhatIsRunning) {
  for (int round = 0; round < rounds; ++round) {
    const auto body = [&] {
      static const OnPaper* paper = nullptr;
      // This runs after the library's handler. A call with a kernel to serve it must not wait or fail even then.
      std::ignore = std::atexit([] {
        paper->call("rms_norm dtype=bf16 m=9000 n=1032");
        _exit(paper->gpu->compiling_on_spare_threads);
      });
      paper = new OnPaper;
      fill_queue(*paper, round);
      std::exit(1);
    };
    ASSERT_EQ(status_of_child(body), 0);
  }
}

TEST_F(FullQueue, BeingKilledDamagesNoFile) {
  for (int round = 0; round < rounds; ++round) {
    const auto body = [&] {
      const OnPaper paper;
      fill_queue(paper, round);
      raise(SIGKILL);
    };
    ASSERT_EQ(status_of_child(body), 128 + SIGKILL);
  }
}

}  // namespace
}  // namespace test
