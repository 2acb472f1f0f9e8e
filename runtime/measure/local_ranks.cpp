#include "measure/local_ranks.h"

#include <thread>

#include "core/extent.h"
#include "measure/timer.h"
#include "measure/trial.h"

namespace rtk {
namespace {

constexpr int calls_in_a_run = 201;  // A whole number of turns of the three buffers.

}  // namespace

LocalRanks::LocalRanks(Engine& engine, const CommunicatorSetup& setup)
    : executor_(engine.executor(setup.device)), barrier_(setup.world), offered_(setup.world), ranks_(setup.world) {
  each([&](int rank) {
    CommunicatorSetup mine = setup;
    mine.rank = rank;
    mine.all_gather = [this, rank](const void* given, void* all, std::size_t bytes) {
      offered_[rank] = given;
      barrier();
      for (int peer = 0; peer < world(); ++peer)
        std::memcpy(static_cast<char*>(all) + peer * bytes, offered_[peer], bytes);
      barrier();
    };
    ranks_[rank] = std::make_unique<Communicator>(engine, mine);
  });
}

void LocalRanks::each(const std::function<void(int)>& body) {
  std::vector<std::exception_ptr> errors(world());
  {
    std::vector<std::jthread> threads;
    threads.reserve(world());
    for (int rank = 0; rank < world(); ++rank) {
      threads.emplace_back([&, rank] {
        try {
          const ContextScope context(executor_);
          body(rank);
        } catch (...) {
          errors[rank] = std::current_exception();
        }
      });
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

std::optional<std::string> LocalRanks::mismatch(const Problem& problem, u64 seed) {
  Placement placement(problem);
  Random random(seed);
  std::vector<Tensor> every_x(world(), placement.call.tensors[0]);
  std::vector<std::vector<u8>> inputs(world(), std::vector<u8>(span_bytes(every_x[0])));
  for (int rank = 0; rank < world(); ++rank) {
    fill_random(inputs[rank], every_x[rank].dtype, Fill::ordinary, random);
    every_x[rank].data = inputs[rank].data();
  }
  const CollectiveExtra extra{.every_x = every_x};
  placement.call.extra = &extra;

  // Memory is allocated and freed only while no rank polls, since either can wait for the device.
  const ContextScope context(executor_);
  std::vector<Trial> trials;
  trials.reserve(world());
  for (const std::vector<u8>& input : inputs) {
    trials.emplace_back(executor_, placement, seed, Fill::ordinary, [&](const Call& on_host) {
      std::ranges::copy(input, static_cast<u8*>(on_host.tensors[0].data));
    });
  }
  each([&](int rank) {
    Call call = trials[rank].call();
    ranks_[rank]->run(call, {.stream = trials[rank].stream()});
  });
  for (int rank = 0; rank < world(); ++rank) {
    if (const std::optional<std::string> difference = trials[rank].mismatch())
      return cat("on rank ", rank, ", ", *difference);
  }
  return std::nullopt;
}

double LocalRanks::time(const Problem& problem, int repeats, const Body& body) {
  const ContextScope context(executor_);
  std::vector<Trial> trials;
  trials.reserve(world());
  for (int rank = 0; rank < world(); ++rank) trials.emplace_back(executor_, Placement(problem), rank, Fill::ordinary);
  std::vector<double> times(world());
  each([&](int rank) {
    Trial& trial = trials[rank];
    const auto enqueue = [&] {
      for (int at = 0; at < calls_in_a_run; ++at) {
        Call call = trial.call();
        body ? body(rank, call, {.stream = trial.stream()}) : ranks_[rank]->run(call, {.stream = trial.stream()});
      }
    };
    times[rank] = median(trial.harness().time(enqueue, repeats, [&] { barrier(); })) / calls_in_a_run;
    ranks_[rank]->check();
  });
  return *std::ranges::max_element(times);
}

}  // namespace rtk
