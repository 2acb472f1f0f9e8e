// The all-reduce with real concurrency: ranks as threads of this process, and on a GPU as its streams.
#include <rt/rtkernels.h>

#include <cmath>
#include <deque>
#include <thread>

#include "engine/warm_up.h"
#include "measure/local_ranks.h"
#include "ops/ops.h"
#include "ops/user/op.h"
#include "support/array.h"
#include "support/graph.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr i64 capacity = 96 << 10;

void sleep_ms(double milliseconds) {
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(milliseconds));
}

class Collective : public OnSite {
 protected:
  LocalRanks ranks_of(int world, i64 bytes = capacity) {
    return {engine(), {.world = world, .capacity = bytes, .device = device(), .nccl = NcclUse::never}};
  }

  std::deque<Array> arrays(int world, DType dtype, i64 count, u64 seed = 1) {
    std::deque<Array> made;
    for (int rank = 0; rank < world; ++rank) made.emplace_back(executor(), dtype, Dims{count}, seed * 100 + rank);
    return made;
  }

  static void all_reduce(Communicator& rank, const Tensor& x, const Tensor& out, const Launch& launch) {
    Call call{all_reduce_op().defaults(), {x, out}};
    rank.run(call, launch);
  }

  /// The bytes of the sum of whole arrays, worked out with no code of the op's.
  static std::vector<u8> sum_of(const std::deque<Array>& inputs) {
    std::vector<u8> bytes(inputs[0].bytes.size());
    const Tensor sum{bytes.data(), inputs[0].tensor.dtype, inputs[0].tensor.shape, Device::cpu()};
    for (i64 at = 0; at < inputs[0].size(); ++at) {
      float total = 0;
      for (const Array& input : inputs) total += static_cast<float>(input[at]);
      store_number(sum, at, total);
      if (load_number(sum, at) == 0) store_bits(sum, at, 0);
    }
    return bytes;
  }

  /// Each call sums a random slice into a place of its own, so that a whole batch is checked after one wait.
  void soak(int world, int calls) {
    LocalRanks ranks = ranks_of(world);
    const DType dtype = world == 4 ? DType::f32 : world == 8 ? DType::f16 : DType::bf16;
    const i64 size = size_of(dtype), most = capacity / size, batch = std::min(calls, 200);
    const std::deque<Array> inputs = arrays(world, dtype, 2 * most);
    const std::vector<u8> sums = sum_of(inputs);
    std::deque<Array> outputs = arrays(world, dtype, batch * 512 + 2 * most, 2);
    std::atomic<int> wrong = 0;
    ranks.each([&](int rank) {
      Random shared(world), own(rank);
      for (int done = 0; done < calls;) {
        std::vector<std::array<i64, 3>> made;
        for (i64 to = 0; std::ssize(made) < batch && to + most <= outputs[rank].size() && done < calls; ++done) {
          const i64 count = shared.between(0, shared.one_in(is_emulated() ? 10 : 200) ? most : 600),
                    from = shared.between(0, most);
          Launch launch = outputs[rank].launch();
          launch.algorithm = static_cast<Algorithm>(shared.between(0, 2));
          launch.pdl = shared.one_in(2);
          if (own.one_in(rank == 1 ? 200 : 2000)) sleep_ms(0.3);
          const Tensor x = inputs[rank].view({count}, {1}, from), out = outputs[rank].view({count}, {1}, to);
          // A rank that has timed out goes on to the barrier.
          if (error_of([&] { all_reduce(ranks[rank], x, out, launch); }) != "no error") ++wrong;
          made.push_back({from, to, count});
          to += count;
        }
        outputs[rank].download();
        for (const auto [from, to, count] : made)
          wrong += std::memcmp(&outputs[rank].bytes[to * size], &sums[from * size], count * size) != 0 ? 1 : 0;
        ranks.barrier();  // A copy to the host may wait for the device, so no rank polls meanwhile.
      }
      ranks[rank].check();
    });
    EXPECT_EQ(wrong, 0) << world << " ranks";
  }
};

TEST_P(Collective, RandomSizesAlgorithmsAndDelaysGiveTheReferenceBits) {
#ifdef RTK_SANITIZED
  const int calls = 200;
#else
  const int calls = is_emulated() ? 30 : 100'000;
#endif
  for (const int world : {2, 4, 8}) soak(world, calls);
}

TEST_P(Collective, TheFusedNormEqualsItsReferenceByBothAlgorithms) {
  for (const int world : {1, 3}) {
    LocalRanks ranks = ranks_of(world);
    for (const std::string_view options : {"dtype=bf16 m=5 n=4096", "dtype=f16 m=2 n=8200 weight=f32 q=e4m3",
                                           "dtype=f32 m=3 n=1001 q=e5m2fnuz layout=unaligned"}) {
      for (const std::string_view algorithm : {"one_shot", "two_shot"}) {
        const Problem problem = parse(cat("all_reduce_rmsnorm ", options, " algorithm=", algorithm)).closed();
        EXPECT_EQ(ranks.mismatch(problem, world).value_or(""), "") << cat(problem);
      }
    }
  }
}

TEST_P(Collective, ValuesThatLookLikeTheSentinelNeitherHangNorChange) {
  LocalRanks ranks = ranks_of(2);
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    const u64 sign = u64{1} << (8 * size_of(dtype) - 1);
    const FloatFormat& format = *FloatFormat::of(dtype);
    const u64 specials[] = {0,
                            sign,
                            sign | 1,
                            1,
                            format.encode(INFINITY),
                            format.encode(-INFINITY),
                            format.encode(NAN),
                            format.encode(1.5),
                            format.encode(-1.5)};
    std::deque<Array> inputs = arrays(2, dtype, 2 * 9 * 9 * 9), outputs = arrays(2, dtype, 2 * 9 * 9 * 9);
    for (int rank = 0; rank < 2; ++rank) {
      for (i64 at = 0; at < inputs[rank].size(); ++at)
        inputs[rank].set_bits(at, specials[(at % 2 == 0 ? at / 162 : rank == 0 ? at / 2 : at / 18) % 9]);
      inputs[rank].upload();
    }
    std::vector<u8> bytes = sum_of(inputs);
    const Tensor sums{bytes.data(), dtype, {1}, Device::cpu()};
    for (const Algorithm algorithm : {Algorithm::one_shot, Algorithm::two_shot}) {
      ranks.each([&](int rank) {
        all_reduce(ranks[rank], inputs[rank], outputs[rank],
                   {.stream = outputs[rank].launch().stream, .algorithm = algorithm});
        const Array& out = outputs[rank].download();
        for (i64 at = 0; at < out.size(); ++at) {
          ASSERT_TRUE(std::isnan(load_number(sums, at)) ? std::isnan(out[at]) : out.bits(at) == load_bits(sums, at))
              << at;
        }
        ranks[rank].check();
      });
    }
  }
}

TEST_P(Collective, ARankThatComesLateWithCallsQueuedReportsNoWrongSumAsRight) {
  if (is_emulated()) GTEST_SKIP() << "emulated threads take too long over a timeout each";
  LocalRanks ranks = ranks_of(3);
  // Only calls that can never complete have the short timeout, so a busy machine makes no difference.
  const auto set_timeout = [&](int rank, u64 milliseconds) {
    const_cast<rt::device::LamportView&>(ranks[rank].view()).timeout_ns = milliseconds * 1'000'000;
  };
  constexpr i64 count = 4000, calls = 10;
  const std::deque<Array> inputs = arrays(3, DType::f32, calls * count);
  const std::vector<u8> sums = sum_of(inputs);
  for (const Algorithm algorithm : {Algorithm::one_shot, Algorithm::two_shot}) {
    std::deque<Array> outputs = arrays(3, DType::f32, calls * count, 2);
    const auto call = [&](int rank, i64 at) {
      all_reduce(ranks[rank], inputs[rank].view({count}, {1}, at * count), outputs[rank].view({count}, {1}, at * count),
                 {.stream = outputs[rank].launch().stream, .algorithm = algorithm});
    };
    ranks.each([&](int rank) {
      set_timeout(rank, 50);
      if (rank == 2) ranks.barrier();  // It comes once the others have given up.
      i64 accepted = 0;
      error_of([&] {
        for (; accepted < calls; ++accepted) call(rank, accepted);
      });
      const Array& out = outputs[rank].download();
      if (rank != 2) ranks.barrier();
      for (i64 at = 0; at < accepted * count; ++at)
        ASSERT_TRUE(std::isnan(out[at]) || std::memcmp(&out.bytes[4 * at], &sums[4 * at], 4) == 0);
      EXPECT_TRUE(fails_with([&] { ranks[rank].check(); }, {"timeout", "waited 0.05 s for rank", "reset"}));
      EXPECT_TRUE(fails_with([&] { call(rank, 0); }, {"timeout"}));
    });
    ranks.each([&](int rank) {
      set_timeout(rank, 30'000);
      ranks[rank].reset();
      for (i64 at = 0; at < calls; ++at) call(rank, at);
      EXPECT_TRUE(outputs[rank].download().bytes == sums);
    });
  }
}

TEST_P(Collective, OddCapacitiesWorkToTheLastByteAndNoFurther) {
  for (const i64 bytes : {i64{2}, i64{48}, i64{16'400}}) {
    LocalRanks ranks = ranks_of(3, bytes);
    for (const std::string_view algorithm : {"one_shot", "two_shot", "one_shot", "one_shot", "two_shot"}) {
      EXPECT_EQ(ranks.mismatch(parse(cat("all_reduce dtype=f16 n=", bytes / 2, " algorithm=", algorithm)).closed(), 1)
                    .value_or(""),
                "");
    }
    EXPECT_EQ(ranks[0].path(bytes + 1, Algorithm::automatic), Path::nccl);
    const Problem larger = parse(cat("all_reduce dtype=f16 n=", bytes / 2 + 1)).closed();
    EXPECT_TRUE(fails_with([&] { ranks.mismatch(larger, 1); }, {"above the capacity", "NCCL is ruled out"}));
  }
}

TEST_P(Collective, NothingCompilesOrLoadsAfterCreationWhateverTheConfig) {
  LocalRanks ranks = ranks_of(2);
  const rt::Stats before = engine().stats();
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    EXPECT_EQ(ranks.mismatch(parse(cat("all_reduce_rmsnorm m=2 n=100 q=e5m2 dtype=", dtype)).closed(), 1).value_or(""),
              "");
    std::deque<Array> values = arrays(2, dtype, 20'000);
    const std::vector<u8> sums = sum_of(values);
    ranks.each([&](int rank) {
      Call call{all_reduce_op().defaults(), {values[rank], values[rank]}};
      call.options.config = {.block_n = 64 << rank, .num_warps = 1 << rank};
      ranks[rank].run(call, values[rank].launch());
      EXPECT_TRUE(values[rank].download().bytes == sums);
    });
  }
  EXPECT_EQ(engine().stats().loads, before.loads);
  EXPECT_EQ(rt::autotune(rt::Problem::parse("all_reduce dtype=f16 n=8"), Device::cpu()).tried, 0);
}

TEST_P(Collective, WarmingUpOneIsEnoughToMakeACommunicatorWhenFrozen) {
  warm_up(engine(), {parse("all_reduce dtype=bf16")}, device());
  engine().gate().close();
  EXPECT_EQ(ranks_of(2).mismatch(parse("all_reduce_rmsnorm dtype=f32 m=2 n=100").closed(), 1).value_or(""), "");
}

TEST_P(Collective, AUsersKernelMayHaveAnyBlockGridAndNumberOfStages) {
  if (!target().is_gpu()) GTEST_SKIP() << "its source is for GPUs; a test of Ranks has one for the CPU";
  // Every thread sends its number to the other rank, in the last stage.
  const std::unique_ptr<UserOp> op =
      make_user_op({.name = "trade",
                    .gpu_source = R"(#include "common/lamport.h"
      namespace rt::device { template <typename Spec> RT_FN void trade(const typename Spec::Params& p) {
        const u32 thread = block_index() * Spec::threads + thread_index(), threads = block_count() * Spec::threads;
        Lamport lamport(p.peers, p.stages);
        block_barrier();
        const bool last = thread_index() == 0 && lamport.arrive(block_count());
        lamport.refill(thread, threads);
        lamport.send(1 - p.peers.rank, p.stages - 1, thread, {{thread + 1000 * p.peers.rank + 10000 * p.stages}});
        Vector got[1];
        if (lamport.receive(p.stages - 1, thread, 0, 1, 1 - p.peers.rank, got)) store(p.out + thread, got[0].word[0]);
        u64 used[max_stages] = {};
        used[p.stages - 1] = threads;
        if (last) lamport.rotate(used);
      } })",
                    .arguments = "peers: lamport\nstages: i32\nout: out i32[n]",
                    .space = {{.num_warps = 128 / target().wave_size}},
                    .geometry = [](void*, const rt_choice* choice, rt_geometry* made) -> const char* {
                      return *made = {choice->values[0] / 128, 0}, nullptr;
                    }});
  warm_up(engine(), {parse_problem("user.trade", {{op.get()}})}, device());
  LocalRanks ranks = ranks_of(2);
  const i64 most = i64{std::min(ranks[0].view().max_blocks, 3)} * 128;
  std::deque<Array> outputs = arrays(2, DType::i32, 1 << 16);
  const auto trade = [&](int rank, u64 stages, i64 threads) {
    const UserValue values[] = {{.view = &ranks[rank].view()}, {.bits = stages}, {}};
    Call call{{op.get()}, {outputs[rank].view({threads}, {1})}};
    call.extra = +values;
    engine().run(call, outputs[rank].launch());
  };
  for (const i64 stages : {3, 1, 4, 2, 3, 3, 1}) {
    const i64 threads = stages % 2 == 0 ? 128 : most;
    ranks.each([&](int rank) { trade(rank, stages, threads); });
    for (int rank = 0; rank < 2; ++rank) {
      const Array& out = outputs[rank].download();
      for (i64 at = 0; at < threads; ++at) ASSERT_EQ(out.bits(at), at + 1000 * i64{1 - rank} + 10000 * stages);
    }
  }
  EXPECT_TRUE(fails_with([&] { trade(0, 1, 1 << 16); }, {"512 blocks", cat("to ", ranks[0].view().max_blocks)}));
  *ranks[0].view().status = 2;
  EXPECT_TRUE(fails_with([&] { trade(0, 1, 128); }, {"timeout", "for rank 1"}));
}

RUN_ON(Collective, all_sites);

class CudaCollective : public Collective {};

TEST_P(CudaCollective, AGraphGivesNewSumsOnEachOfAHundredReplays) {
  LocalRanks ranks = ranks_of(4, 2 << 20);
  std::deque<Array> values = arrays(4, DType::bf16, 1 << 19), outputs = arrays(4, DType::bf16, 1 << 19);
  std::deque<Array> parts = arrays(4, DType::bf16, 999);
  std::deque<Graph> graphs;
  for (int rank = 0; rank < 4; ++rank) {
    graphs.emplace_back(outputs[rank].launch().stream, [&] {
      all_reduce(ranks[rank], values[rank], outputs[rank], outputs[rank].launch());
      all_reduce(ranks[rank], values[rank].view({999}, {1}), parts[rank], outputs[rank].launch());
    });
  }
  Random random(1);
  for (int replay = 0; replay < 100; ++replay) {
    for (Array& input : values) {
      fill_random(input.bytes, DType::bf16, Fill::ordinary, random);
      input.upload();
    }
    for (const Graph& graph : graphs) graph.replay();
    const std::vector<u8> sums = sum_of(values);
    for (Array& out : outputs) ASSERT_TRUE(out.download().bytes == sums) << replay;
    for (Array& part : parts) ASSERT_EQ(std::memcmp(part.download().bytes.data(), sums.data(), part.bytes.size()), 0);
  }
}

TEST_P(CudaCollective, WithDependentLaunchTheInputIsReadOnlyOnceItIsThere) {
  constexpr i64 side = 512;
  LocalRanks ranks = ranks_of(2, side * side * 2);
  std::deque<Array> sources = arrays(2, DType::bf16, side * side), outputs = arrays(2, DType::bf16, side * side);
  const std::deque<Array> staged = arrays(2, DType::bf16, side * side);
  // The copy has one block, so it is still at work long after it has let the next kernel start.
  const auto stage = [&](int rank) {
    rt::copy(sources[rank], staged[rank], {.stream = outputs[rank].launch().stream, .max_sms = 1});
  };
  stage(0);
  outputs[0].download();
  Random random(1);
  for (int round = 0; round < 20; ++round) {
    for (Array& source : sources) {
      fill_random(source.bytes, DType::bf16, Fill::ordinary, random);
      source.upload();
    }
    ranks.each([&](int rank) {
      stage(rank);
      all_reduce(ranks[rank], staged[rank], outputs[rank], {.stream = outputs[rank].launch().stream, .pdl = true});
    });
    for (Array& out : outputs) ASSERT_TRUE(out.download().bytes == sum_of(sources)) << round;
  }
}

TEST_P(CudaCollective, CallsOnTwoStreamsAreSerialised) {
  LocalRanks ranks = ranks_of(2);
  const std::deque<Array> inputs = arrays(2, DType::f32, 200 * 1000);
  std::deque<Array> outputs = arrays(2, DType::f32, 200 * 1000);
  ranks.each([&](int rank) {
    if (rank == 1) sleep_ms(20);
    for (i64 at = 0; at < 200; ++at) {
      all_reduce(ranks[rank], inputs[rank].view({1000}, {1}, at * 1000), outputs[rank].view({1000}, {1}, at * 1000),
                 at % 2 == 0 ? inputs[rank].launch() : outputs[rank].launch());
    }
    EXPECT_TRUE(outputs[rank].download().bytes == sum_of(inputs));
  });
}

TEST_P(CudaCollective, RanksMayMakeTheirFirstCallsOnNewStreamsAtTheSameMoment) {
  LocalRanks ranks = ranks_of(8);
  const std::deque<Array> inputs = arrays(8, DType::f32, 100);
  for (int round = 0; round < 50; ++round) {
    std::deque<Array> outputs = arrays(8, DType::f32, 100);
    ranks.each([&](int rank) {
      ranks.barrier();
      for (int call = 0; call < 10; ++call)
        all_reduce(ranks[rank], inputs[rank], outputs[rank], outputs[rank].launch());
    });
    for (Array& out : outputs) ASSERT_TRUE(out.download().bytes == sum_of(inputs)) << round;
  }
}

TEST_P(CudaCollective, BuffersBeyondTwoGibibytesWork) {
  LocalRanks ranks = ranks_of(2, i64{1} << 30);
  ASSERT_GT(ranks[0].view().buffer_vectors * vector_bytes, u64{1} << 31);
  for (int call = 0; call < 4; ++call)
    EXPECT_EQ(ranks.mismatch(parse("all_reduce dtype=f32 n=300001 algorithm=two_shot").closed(), call).value_or(""),
              "");
}

RUN_ON(CudaCollective, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace test
