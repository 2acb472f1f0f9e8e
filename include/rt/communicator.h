// Low-latency all-reduce for tensor parallelism. docs/collectives.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rt/abi.h"

namespace rt {

enum class NcclUse : std::int32_t {
  on_demand = RT_NCCL_ON_DEMAND,      ///< Set up at creation if every call needs it, or else by the first that does.
  at_creation = RT_NCCL_AT_CREATION,  ///< For large payloads in graphs or in a frozen runtime.
  always = RT_NCCL_ALWAYS,
  never = RT_NCCL_NEVER,
};

enum class Path : std::int32_t { one_shot = RT_ONE_SHOT, two_shot = RT_TWO_SHOT, nccl = RT_THROUGH_NCCL };

struct CommunicatorOptions {
  int rank = 0;
  int world = 1;
  std::int64_t capacity = 0;  ///< The largest payload in bytes that is not to go through NCCL.
  Device device{};

  /// Puts every rank's `bytes` bytes into `all`, in rank order. It is kept, for `reset` and for setting NCCL up.
  std::function<void(const void* mine, void* all, std::size_t bytes)> all_gather{};

  /// Every rank's memory, if the caller has mapped it: `Communicator::buffer_bytes` each, aligned to 256.
  std::vector<void*> buffers{};

  double timeout_seconds = 0;  ///< How long a rank waits for another; 0 for the default, 30.
  NcclUse nccl = NcclUse::on_demand;
};

/// One rank. Every rank makes the same calls in the same order, one at a time. Ranks may be destroyed in any order.
class Communicator {
 public:
  /// Collective. If it fails on one rank, it throws on all.
  explicit Communicator(const CommunicatorOptions& options)
      : all_gather_(std::make_unique<AllGather>(options.all_gather)) {
    const rt_all_gather forward = [](void* user, const void* mine, void* all, std::size_t bytes) -> const char* {
      return detail::failure_of([&] { (*static_cast<AllGather*>(user))(mine, all, bytes); });
    };
    const rt_communicator_options c{sizeof(c),
                                    options.rank,
                                    options.world,
                                    static_cast<std::int32_t>(options.nccl),
                                    options.capacity,
                                    detail::to_c(options.device),
                                    options.all_gather ? forward : nullptr,
                                    all_gather_.get(),
                                    options.buffers.data(),
                                    static_cast<std::int64_t>(options.buffers.size()),
                                    options.timeout_seconds};
    rt_communicator* made = nullptr;
    detail::check(rt_communicator_create(&c, &made));
    handle_.reset(made);
  }

  static std::int64_t buffer_bytes(int world, std::int64_t capacity) {
    std::int64_t bytes = 0;
    detail::check(rt_communicator_buffer_bytes(world, capacity, &bytes));
    return bytes;
  }

  /// The way that a payload of this size goes, which is the same on every rank.
  Path path(std::int64_t bytes) const {
    std::int32_t way = 0;
    detail::check(rt_communicator_path(handle(), bytes, &way));
    return static_cast<Path>(way);
  }

  /// Throws ErrorKind::timeout if a call has waited in vain for a rank, `invalid_argument` if the ranks have made
  /// different calls, and `cancelled` after an abort. Each lasts until a reset. It does not wait for the device.
  void check() const { detail::check(rt_communicator_check(handle())); }

  /// Ends this rank's waits for its peers' calls. Any thread may call it, and so may a signal handler.
  void abort() noexcept { rt_communicator_abort(handle()); }

  /// Collective. It makes the communicator usable again, with the same addresses, so captured graphs stay valid.
  /// docs/collectives.md has one exception, for NCCL.
  void reset() { detail::check(rt_communicator_reset(handle())); }

  /// For a Template's argument of kind `lamport`, and the most blocks that such a kernel may have.
  rt_lamport_view view() const {
    rt_lamport_view c{};
    detail::check(rt_communicator_view(handle(), &c, nullptr));
    return c;
  }
  int max_blocks() const {
    std::int32_t blocks = 0;
    detail::check(rt_communicator_view(handle(), nullptr, &blocks));
    return blocks;
  }

  rt_communicator* handle() const noexcept { return handle_.get(); }

 private:
  using AllGather = decltype(CommunicatorOptions::all_gather);

  std::unique_ptr<AllGather> all_gather_;
  std::unique_ptr<rt_communicator, void (*)(rt_communicator*)> handle_{nullptr, rt_communicator_destroy};
};

/// out = the sum of every rank's x, in f32 in rank order and rounded once. `out` may be `x`.
inline void all_reduce(Communicator& communicator, const Tensor& x, const Tensor& out, const Launch& launch = {}) {
  detail::check(
      rt_all_reduce(communicator.handle(), detail::CTensor(x), detail::CTensor(out), detail::CLaunch(launch)));
}

struct RmsNormOptions {
  float eps = RT_DEFAULT_EPS;
  Tensor q{};  ///< With `scales`: `out` is also quantised, per row.
  Tensor scales{};
};

/// residual += the sum of every rank's x; out = RMSNorm(residual) * weight. One launch.
inline void all_reduce_rmsnorm(Communicator& communicator, const Tensor& x, const Tensor& residual,
                               const Tensor& weight, const Tensor& out, const RmsNormOptions& options = {},
                               const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor q(options.q);
  const CTensor scales(options.scales);
  const rt_rmsnorm_options c{sizeof(c), detail::to_c_eps(options.eps), q, scales};
  detail::check(rt_all_reduce_rmsnorm(communicator.handle(), CTensor(x), CTensor(residual), CTensor(weight),
                                      CTensor(out), &c, detail::CLaunch(launch)));
}

}  // namespace rt
