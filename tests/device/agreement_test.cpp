// Ranks that make different calls, and a rank that is aborted.
#include <cmath>
#include <deque>
#include <thread>

#include "base/stopwatch.h"
#include "measure/local_ranks.h"
#include "ops/ops.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr int world = 3;
constexpr int odd_rank = 1;

class Agreement : public OnSite {
 protected:
  LocalRanks make_ranks() {
    return {engine(), {.world = world, .capacity = 64 << 10, .device = device(), .nccl = NcclUse::never}};
  }

  /// The odd rank makes one call and the rest another. Returns each rank's verdict once its device is done.
  using Run = std::function<void(int rank, Call& call, const Launch& launch)>;
  std::vector<std::string> verdicts(LocalRanks& ranks, const std::string& usual, const std::string& odd,
                                    const Run& run = {}) {
    std::deque<Trial> trials;
    for (int rank = 0; rank < world; ++rank)
      trials.emplace_back(executor(), Placement(parse(rank == odd_rank ? odd : usual).closed()), rank, Fill::ordinary);
    ranks.each([&](int rank) {
      Call call = trials[rank].call();
      const Launch launch{.stream = trials[rank].stream()};
      error_of([&] { run ? run(rank, call, launch) : ranks[rank].run(call, launch); });  // Only the CPU's throws.
    });
    std::vector<std::string> errors(world);
    for (int rank = 0; rank < world; ++rank) {
      trials[rank].mismatch();  // It waits for the stream.
      errors[rank] = error_of([&] { ranks[rank].check(); });
    }
    return errors;
  }

  static void expect_disagreement(const std::vector<std::string>& errors, const std::string& usual,
                                  const std::string& odd) {
    for (int rank = 0; const std::string& error : errors) {
      for (const std::string& part :
           {std::string("invalid_argument: communicator: the ranks disagree"), cat("rank ", odd_rank, " called ", odd),
            cat("rank ", rank, " called ", rank == odd_rank ? odd : usual), cat(" called ", usual)})
        EXPECT_NE(error.find(part), std::string::npos) << error << "\nlacks: " << part;
      ++rank;
    }
  }

  static void expect_sums_after_reset(LocalRanks& ranks) {
    ranks.each([&](int rank) { ranks[rank].reset(); });
    EXPECT_EQ(ranks.mismatch(parse("all_reduce dtype=f32 n=64").closed(), 1).value_or(""), "");
  }
};

TEST_P(Agreement, RanksThatDifferInOpTypeCountOrAlgorithmAllGetAnErrorThatSaysSo) {
  LocalRanks ranks = make_ranks();
  for (const auto& [odd, described] : {
           std::pair{"all_reduce dtype=f16 n=128", "all_reduce of f16[128] by one_shot"},
           {"all_reduce dtype=f32 n=63", "all_reduce of f32[63] by one_shot"},
           {"all_reduce dtype=f32 n=2000", "all_reduce of f32[2000] by one_shot"},
           {"all_reduce dtype=f32 n=0", "all_reduce of f32[0] by one_shot"},
           {"all_reduce dtype=f32 n=64 algorithm=two_shot", "all_reduce of f32[64] by two_shot"},
           {"all_reduce_rmsnorm dtype=f32 m=1 n=64", "all_reduce_rmsnorm of f32[1, 64] by one_shot"},
       }) {
    expect_disagreement(verdicts(ranks, "all_reduce dtype=f32 n=64", odd), "all_reduce of f32[64] by one_shot",
                        described);
    EXPECT_TRUE(fails_with([&] { ranks.mismatch(parse("all_reduce dtype=f32 n=64").closed(), 1); }, {"disagree"}));
    expect_sums_after_reset(ranks);
  }
  expect_disagreement(verdicts(ranks, "all_reduce_rmsnorm dtype=f16 m=2 n=32", "all_reduce_rmsnorm dtype=f16 m=1 n=64"),
                      "all_reduce_rmsnorm of f16[2, 32]", "all_reduce_rmsnorm of f16[1, 64]");
}

TEST_P(Agreement, WhatIsARanksOwnMayDiffer) {
  LocalRanks ranks = make_ranks();
  for (const auto& [usual, odd] : {
           std::pair{"all_reduce dtype=f32 n=64", "all_reduce dtype=f32 n=64 algorithm=one_shot layout=unaligned"},
           {"all_reduce_rmsnorm dtype=f16 m=0 n=64", "all_reduce_rmsnorm dtype=f16 m=0 n=64 q=e4m3"},
           {"all_reduce_rmsnorm dtype=f16 m=1 n=64", "all_reduce_rmsnorm dtype=f16 m=1 n=64 eps=1 weight=f32 q=e4m3"},
       }) {
    EXPECT_EQ(verdicts(ranks, usual, odd), std::vector<std::string>(world, "no error")) << odd;
  }
}

TEST_P(Agreement, ARefusedCallIsNotACall) {
  LocalRanks ranks = make_ranks();
  const Array integers(executor(), DType::i32, {64});
  Call call{all_reduce_op().defaults(), {integers, integers}};
  EXPECT_TRUE(fails_with([&] { ranks[odd_rank].run(call, {}); }, {"invalid_argument", "i32"}));
  EXPECT_EQ(ranks.mismatch(parse("all_reduce dtype=f32 n=64").closed(), 1).value_or(""), "");
}

TEST_P(Agreement, TheKernelThatFollowsNcclChecksItToo) {
  LocalRanks ranks = make_ranks();
  const Run after_nccl = [&](int rank, Call& call, const Launch& launch) {
    const CollectiveExtra extra{ranks[rank].view(), Path::nccl};
    call.extra = &extra;
    engine().run(call, launch);
  };
  const std::string usual = "all_reduce dtype=f16 n=5000";
  for (int call = 0; call < 3; ++call)
    EXPECT_EQ(verdicts(ranks, usual, usual, after_nccl), std::vector<std::string>(world, "no error"));
  EXPECT_EQ(ranks.mismatch(parse(usual).closed(), 1).value_or(""), "");
  expect_disagreement(verdicts(ranks, usual, "all_reduce dtype=bf16 n=5000", after_nccl),
                      "all_reduce of f16[5000] by NCCL", "all_reduce of bf16[5000] by NCCL");
}

TEST_P(Agreement, AnotherThreadCanAbortAWaitForAPeer) {
  LocalRanks ranks = make_ranks();
  Array x(executor(), DType::f32, {64});
  Call call{all_reduce_op().defaults(), {x, x}};
  const Stopwatch waited;
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ranks[0].abort();
  });
  // On a busy machine the abort may come first, and then the call is refused.
  const bool launched = error_of([&] { ranks[0].run(call, x.launch()); }) == "no error";
  EXPECT_TRUE(std::isnan(x.download()[0]) || !launched);
  EXPECT_LT(waited.seconds(), 30) << "it ended only at the timeout";
  EXPECT_TRUE(fails_with([&] { ranks[0].check(); }, {"cancelled", "rank 0 was aborted", "reset"}));
  expect_sums_after_reset(ranks);
}

RUN_ON(Agreement, all_sites);

}  // namespace
}  // namespace test
