// exit() while other threads are inside the library. Each case runs in a new process that has loaded no compiler.
#include <rt/rtkernels.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <thread>

#include "api/process.h"
#include "base/once.h"
#include "engine/warm_up.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

using namespace std::chrono_literals;

std::atomic<int> steps = 0;

void wait_for_steps(int count) {
  while (steps < count) std::this_thread::sleep_for(1ms);
}

/// Each has a kernel of its own.
rt::Problem fresh_problem(int number) {
  return rt::Problem::parse(cat("transpose_add dtype=f32 m=64 n=64 block_m=", 16 << (number % 4),
                                " block_n=", 16 << (number / 4 % 4), " num_warps=", 1 << (number / 16 % 4)));
}

void warm_up_for_ever() {
  std::vector<rt::Problem> problems;
  problems.reserve(64);
  for (int number = 0; number < 64; ++number) problems.push_back(fresh_problem(number));
  while (true) rt::warm_up(problems, Device::cpu(), {[](const rt::Progress& /*progress*/) { ++steps; }});
}

class ExitDeathTest : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  /// It runs once every static object of a compiler is gone. A thread that still works in one may crash or be lucky,
  /// but it uses processor time.
  static void expect_all_threads_idle() {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(500ms);
    if (std::clock() - before > CLOCKS_PER_SEC / 50) _exit(1);
  }

  static void be_slow_to_exit(int threads = 1) {
    alarm(120);
    edit_settings([&](Settings& settings) {
      settings.cache_dir.clear();
      settings.num_threads = threads;
    });
    ASSERT_EQ(std::atexit(expect_all_threads_idle), 0);
  }

  /// Nothing in the thread catches an exception, so being refused would end the process too.
  template <typename Work>
  [[noreturn]] static void exit_during(const Work& work, int after_steps, int threads = 1) {
    be_slow_to_exit(threads);
    std::thread(work).detach();
    wait_for_steps(after_steps);
    std::this_thread::sleep_for(20ms);
    std::exit(0);
  }

  static auto compiling_for(const char* target) {
    return [=] {
      for (int number = 0;; ++number, ++steps) rt::report::explain(fresh_problem(number), target);
    };
  }
};

TEST_F(ExitDeathTest, IsCleanWhileTheCpuCompilerIsBeingOpened) {
  EXPECT_EXIT(exit_during(compiling_for("cpu"), 0), testing::ExitedWithCode(0), "");
}

TEST_F(ExitDeathTest, IsCleanDuringTheFirstCpuCompile) {
  const auto work = [] {
    engine().executor(Device::cpu());
    ++steps;
    // One at a time, since planning many takes processor time outside any compiler, which would count as not idle.
    for (int number = 0;; ++number) rt::warm_up(std::vector{fresh_problem(number)}, Device::cpu());
  };
  EXPECT_EXIT(exit_during(work, 1), testing::ExitedWithCode(0), "");
}

TEST_F(ExitDeathTest, IsCleanWhileWarmUpsThreadsCompileAndLoad) {
  EXPECT_EXIT(exit_during(warm_up_for_ever, 1, 3), testing::ExitedWithCode(0), "");
}

TEST_F(ExitDeathTest, IsCleanFromAThreadThatNeverCalledTheLibrary) {
  const auto run = [] {
    be_slow_to_exit();
    std::thread([] {
      wait_for_steps(1);  // The compiler's first run is over.
      std::this_thread::sleep_for(20ms);
      std::exit(0);
    }).detach();
    warm_up_for_ever();
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST_F(ExitDeathTest, IsCleanFromAnotherThreadAtAnyMomentOfTheFirstCompile) {
  const auto run = [](const char* target, std::chrono::milliseconds delay) {
    be_slow_to_exit();
    const CompileTarget opened(engine(), target);
    opened.compiler->version();
    std::thread([=] {
      std::this_thread::sleep_for(delay);
      std::exit(0);
    }).detach();
    compiling_for(target)();
  };
  for (const auto& [part, target] : {std::pair("cpu", "cpu"), {"nvrtc", "sm_90a"}, {"hiprtc", "gfx942"}}) {
    const Outcome about = run_rtk({"explain", "copy dtype=u8 n=1", "--target", target});
    if (has(about.out, "compiler_missing") && !is_required(part)) GTEST_SKIP() << about;
    for (const auto delay : {5ms, 25ms, 70ms}) EXPECT_EXIT(run(target, delay), testing::ExitedWithCode(0), "") << part;
  }
}

TEST_F(ExitDeathTest, IsCleanDuringAGpuCompile) {
  for (const auto& [part, target] : {std::pair("nvrtc", "sm_90a"), std::pair("hiprtc", "gfx942")}) {
    // Another process looks, so that this one opens its compiler after the handler is in place.
    const Outcome about = run_rtk({"explain", "copy dtype=u8 n=1", "--target", target});
    if (has(about.out, "compiler_missing") && !is_required(part)) GTEST_SKIP() << about;
    EXPECT_EXIT(exit_during(compiling_for(target), 1), testing::ExitedWithCode(0), "") << part;
  }
}

TEST_F(ExitDeathTest, IsCleanWhileAThreadRunsCpuKernels) {
  const auto run = [] {
    alarm(120);
    std::ignore = std::atexit([] { wait_for_steps(steps + 10); });  // Calls go on after the library's statics are gone.
    std::thread([] {
      std::vector<float> memory(2 << 16);
      const Tensor src{memory.data(), DType::f32, {256, 256}, Device::cpu()};
      const Tensor dst{&memory[1 << 16], DType::f32, {256, 256}, Device::cpu()};
      for (;; ++steps) rt::transpose_copy(src, dst);
    }).detach();
    wait_for_steps(1);
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

/// The first thread is turned away while it holds the kernel's lock, so the others can never have that.
TEST_F(ExitDeathTest, DoesNotWaitForThreadsThatWantTheSameKernel) {
  const auto run = [] {
    alarm(20);  // exit() gives up on a stuck thread after 30 s.
    auto* const kernel = new Once<int>;
    for (int thread = 0; thread < 3; ++thread) {
      std::thread([=] {
        const NoExit no_exit;
        ++steps;
        kernel->get([] {
          while (!is_exiting()) std::this_thread::sleep_for(1ms);
          before_compiling();
          return std::make_unique<int>();
        });
      }).detach();
    }
    wait_for_steps(3);
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST_F(ExitDeathTest, AHandlerThatCompilesOrJoinsACompilingThreadGetsAnError) {
  static std::thread* worker = nullptr;
  static constexpr auto report = [](const std::function<void()>& work) {
    std::fprintf(stderr, "%s\n", error_of(work).c_str());
  };
  const auto run = [] {
    be_slow_to_exit();
    std::ignore = std::atexit([] {
      report([] { rt::report::explain(fresh_problem(0), "cpu"); });
      worker->join();
    });
    worker = new std::thread(report, warm_up_for_ever);
    wait_for_steps(1);
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "(unavailable: the process is exiting.*){2}");
}

}  // namespace
}  // namespace test
