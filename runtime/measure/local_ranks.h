// Several ranks in one process on one device, each with a thread and a stream. It is how `rtk` runs a collective.
#pragma once

#include <barrier>
#include <functional>

#include "comm/communicator.h"

namespace rtk {

class LocalRanks {
 public:
  /// `setup` gives all but the rank and the all-gather.
  LocalRanks(Engine& engine, const CommunicatorSetup& setup);

  int world() const { return static_cast<int>(ranks_.size()); }
  Communicator& operator[](int rank) { return *ranks_[rank]; }

  /// Runs `body(rank)` for every rank at once, with the device's context entered. Rethrows the first error.
  void each(const std::function<void(int rank)>& body);

  /// Within `each`.
  void barrier() { barrier_.arrive_and_wait(); }

  /// Runs a closed problem on random data. Returns the first difference from the reference on any rank.
  std::optional<std::string> mismatch(const Problem& problem, u64 seed);

  /// Microseconds for one call, the median of `repeats` runs of many. `body(rank, call, launch)` makes the call.
  using Body = std::function<void(int rank, Call& call, const Launch& launch)>;
  double time(const Problem& problem, int repeats, const Body& body = {});

 private:
  Executor& executor_;
  std::barrier<> barrier_;
  std::vector<const void*> offered_;
  std::vector<std::unique_ptr<Communicator>> ranks_;
};

}  // namespace rtk
