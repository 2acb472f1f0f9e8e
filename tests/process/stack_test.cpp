// Calls from threads with little stack, as servers' fibers and thread pools have.
#include <pthread.h>
#include <rt/rtkernels.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>

#include "api/process.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr std::size_t stack_bytes = 64 << 10;
constexpr std::size_t page_bytes = 4 << 10;
constexpr std::size_t neighbour_bytes = 1 << 20;

/// Runs `body` on a small stack, with a guard page below it and then memory such as another thread's stack would be.
/// Returns whether that memory was left alone.
bool stays_on_small_stack(std::function<void()> body) {
  constexpr std::size_t bytes = neighbour_bytes + page_bytes + stack_bytes;
  auto* const memory =
      static_cast<u8*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory + neighbour_bytes, page_bytes, PROT_NONE);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, memory + bytes - stack_bytes, stack_bytes);
  const auto run = [](void* given) -> void* { return (*static_cast<std::function<void()>*>(given))(), nullptr; };
  pthread_t thread{};
  const bool ran = pthread_create(&thread, &attributes, run, &body) == 0 && pthread_join(thread, nullptr) == 0;
  pthread_attr_destroy(&attributes);
  const bool untouched = std::all_of(memory, memory + neighbour_bytes, [](u8 byte) { return byte == 0; });
  munmap(memory, bytes);
  return ran && untouched;
}

class SmallStack : public testing::Test {
 protected:
  void SetUp() override {
#ifdef RTK_SANITIZED
    GTEST_SKIP() << "the sanitizers need more stack than this themselves";
#endif
  }
};

TEST_F(SmallStack, ServesEveryOpOnTheCpuEvenWhenCold) {
  const TemporaryFolder cache;
  const ScopedSettings cold([&](Settings& settings) {
    settings.cache_dir = cache.path();
    settings.num_threads = 1;
  });
  Site site;
  site.open("cpu");
  for (const Op* op : builtin_ops()) {
    Problem problem = parse(cat(op->name, ' ', op->samples().back())).closed();
    for (int at = 0; at < std::ssize(op->fields); ++at) {
      if (op->fields[at].kind == Field::Kind::size) problem[at] = std::min<i64>(problem[at], at % 2 == 0 ? 300 : 40);
    }
    Trial trial(site.executor(), Placement(op->round_up_sizes(problem)), 1, Fill::ordinary);
    EXPECT_TRUE(stays_on_small_stack([&] { site.engine().run(trial.call(), {}); })) << cat(problem);
    EXPECT_EQ(trial.mismatch(), std::nullopt) << cat(problem);
  }
}

TEST_F(SmallStack, ServesTheLargestTilesAndRows) {
  const ScopedSettings alone([](Settings& settings) { settings.num_threads = 1; });
  Site site;
  site.open("cpu");
  for (const char* text : {"quantize dtype=bf16 m=2 n=32768", "hadamard dtype=f32 m=2 n=32768 width=32768",
                           "transpose_copy dtype=u8 m=64 n=4096 block_m=32 block_n=4096",
                           "transpose_quantize dtype=bf16 m=256 n=512 block_m=256 block_n=512"}) {
    Trial trial(site.executor(), Placement(parse(text).closed()), 1, Fill::ordinary);
    EXPECT_TRUE(stays_on_small_stack([&] { site.engine().run(trial.call(), {}); })) << text;
    EXPECT_EQ(trial.mismatch(), std::nullopt) << text;
  }
}

TEST_F(SmallStack, AUsersLargeFrameHitsTheGuardPageRatherThanWhatLiesBeyond) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const rt::Template greedy({.name = "greedy",
                             .cpu_source = R"(template <typename S> void greedy(const typename S::Params& p, long) {
                               volatile int large[64 << 10];
                               large[p.n] = 1;
                               p.y[0] = large[p.n];
                             })",
                             .arguments = {"y: out i32[n]"},
                             .geometry = [](const rt::Choice&) { return rt::Geometry{1}; }});
  int y = 0;
  const auto launch = [&] { greedy.launch({Tensor{&y, DType::i32, {1}, Device::cpu()}}); };
  EXPECT_EXIT(stays_on_small_stack(launch), testing::KilledBySignal(SIGSEGV), "");
}

}  // namespace
}  // namespace test
