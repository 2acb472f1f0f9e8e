// The ranks of a communicator, as the caller's all-gather function joins them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/types.h"

namespace rtk {

class Group {
 public:
  /// Puts every rank's `bytes` bytes into `all`, in rank order.
  using AllGather = std::function<void(const void* mine, void* all, std::size_t bytes)>;

  Group(int rank, int world, AllGather all_gather) : rank_(rank), world_(world), all_gather_(std::move(all_gather)) {}

  int rank() const { return rank_; }
  int world() const { return world_; }

  /// There is room to spare, in case the caller's function knows of more ranks than this rank was told.
  template <typename Value>
  std::vector<Value> gather(const Value& mine, std::size_t spare = 0) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    if (!all_gather_) return {mine};
    std::vector<Value> all(world_ + spare);
    all_gather_(&mine, all.data(), sizeof(mine));
    return all;
  }

  /// Runs a step on every rank, and is a barrier. Returns the first rank's error, on all of them, if any had one.
  std::optional<Error> attempt(const std::function<void()>& step) const;

  /// The same, but throws it.
  void together(const std::function<void()>& step) const;

 private:
  int rank_;
  int world_;
  AllGather all_gather_;
};

}  // namespace rtk
