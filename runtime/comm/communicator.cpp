// A communicator's calls. setup.cpp has its making.
#include "comm/communicator.h"

#include <algorithm>

#include "base/log.h"
#include "comm/watchdog.h"
#include "core/extent.h"

namespace rtk {
namespace {

/// One-shot sends a payload once to each peer, and two-shot twice in all, but waits twice. One-shot is chosen while
/// what it sends beyond two-shot is at most this.
constexpr i64 one_shot_excess_bytes = 512 << 10;

/// Marks the communicator as in use by this thread.
class Exclusive {
 public:
  explicit Exclusive(std::atomic<bool>& busy) : busy_(busy) {
    if (busy.exchange(true, std::memory_order_acquire))
      refuse(
          "communicator: another thread is in a call on it; calls must come one at a time, in the same order on every "
          "rank");
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& busy_;
};

}  // namespace

Path Communicator::path(i64 bytes, i64 vectors, Algorithm algorithm) const {
  const i64 world = group_.world();
  const auto room = static_cast<i64>(view().buffer_vectors);
  if (!unreachable_.empty() || bytes > capacity_ || round_up(vectors, world * rt::device::shard_run) > room / 2)
    return Path::nccl;
  const bool one_shot_fits = vectors * world <= room;
  if (algorithm == Algorithm::one_shot && !one_shot_fits)
    refuse("communicator: ", bytes, " bytes from each of ", world, " ranks are too many for one_shot");
  if (algorithm != Algorithm::automatic) return algorithm == Algorithm::one_shot ? Path::one_shot : Path::two_shot;
  return one_shot_fits && bytes * (world - 2) <= one_shot_excess_bytes ? Path::one_shot : Path::two_shot;
}

const Kernel& Communicator::kernel_for(const Op& op, DType dtype) const {
  const auto serves = [&](const Loaded& loaded) { return loaded.op == &op && loaded.dtype == dtype; };
  return *std::ranges::find_if(kernels_, serves)->kernel;
}

void Communicator::run(Call& call, const Launch& options) {
  CollectiveOp::of(call.options).join_group(call.options, group_.world(), options.algorithm);
  const Problem problem = validate(call);
  const Op& op = *problem.op;
  const Tensor& x = call.tensors[0];
  if (x.device != executor_->device())
    op.refuse("x is on ", x.device, ", but the communicator is on ", executor_->device());
  check_launch(op, options);
  check();
  if (problem.is_empty() && !unreachable_.empty()) return;

  const Exclusive exclusive(busy_);
  const ContextScope context(*executor_);
  if (context.id() != context_) op.refuse("the current context is not the one that the communicator was made in");
  CollectiveExtra extra{view()};
  if (!problem.is_empty()) {
    const Exchange exchange = exchange_of(problem);
    extra.path = path(element_count(x) * size_of(x.dtype), exchange.vectors, exchange.algorithm);
  }
  call.extra = &extra;
  Transport::Turn turn = take_turn(options.stream);
  if (extra.path == Path::nccl) {
    turn.lock = {};
    extra.nccl = sum_through_nccl(call, problem, options.stream, turn.capturing);
    // The kernel, run on the sum, does what is left: checking that the ranks agree, clearing -0.0, and any norm.
    call.tensors[0] = call.tensors[1];
  }
  engine_.launch(call, kernel_for(op, x.dtype), *executor_, options);
  transport_->end(options.stream);
  if (!executor_->target().is_gpu()) check();
}

void Communicator::note_launch(void* stream) {
  const Exclusive exclusive(busy_);
  const ContextScope context(*executor_);
  take_turn(stream);
  transport_->end(stream);
}

Transport::Turn Communicator::take_turn(void* stream) {
  Transport::Turn turn = transport_->begin(stream);
  if (turn.capturing) {
    watch(resources_);
    transport_->share_with_graph(stream, resources_);
  }
  return turn;
}

void Communicator::start_nccl() {
  auto fresh = std::make_unique<Nccl>(group_, *executor_);
  std::vector<std::unique_ptr<Nccl>> replaced;  // Freed once the lock is released.
  const std::scoped_lock lock(resources_->mutex);
  if (!is_in_a_graph(resources_)) replaced.swap(resources_->nccl);
  resources_->nccl.push_back(std::move(fresh));
}

rt::device::NcclFlags* Communicator::sum_through_nccl(const Call& call, const Problem& problem, void* stream,
                                                      bool capturing) {
  const Op& op = *problem.op;
  const Tensor& x = call.tensors[0];
  const Tensor& out = call.tensors[1];
  const auto why = [&] {
    const i64 bytes = element_count(x) * size_of(x.dtype);
    return cat("a payload of ", bytes > capacity_ ? bytes : exchange_of(problem).vectors * vector_bytes, " bytes",
               bytes > capacity_ ? "" : ", with each row padded to 16,", " is above the capacity of ", capacity_);
  };
  if (nccl() == nullptr) {
    if (nccl_use_ == NcclUse::never) op.refuse(why(), ", and NCCL is ruled out");
    if (capturing || engine_.gate().is_closed()) {
      fail(capturing ? ErrorKind::invalid_argument : ErrorKind::frozen, op.name, ": ", why(),
           ", and NCCL cannot be set up ", capturing ? "during a graph capture" : "while the runtime is frozen",
           "; make the communicator with nccl = at_creation");
    }
    try {
      start_nccl();
    } catch (const Error& error) {
      fail(error.kind(), op.name, ": ", why(), ", so NCCL is needed: ", error.what());
    }
    watch(resources_);
  }
  if (!is_contiguous(x) || !is_contiguous(out))
    op.refuse("this call goes through NCCL, which needs x and out contiguous");
  if (unreachable_.empty() && !std::exchange(has_warned_of_capacity_, true))
    log(LogLevel::warn, op.name, ": ", why(), ", so this and such calls go through NCCL: ", problem);
  try {
    nccl()->all_reduce(x.data, out.data, element_count(x), x.dtype, stream, capturing);
  } catch (const Error&) {
    check();  // If the watchdog has ended NCCL, this says why.
    throw;
  }
  return nccl()->flags();
}

Communicator::~Communicator() {
  transport_->finish();
  release(std::move(resources_));
}

void Communicator::refill() {
  using rt::device::LamportFlags;
  using rt::device::sentinel;
  auto& status = *reinterpret_cast<rt::device::LamportStatus*>(view().status);
  status.ours = {{sentinel, sentinel, sentinel, sentinel}};
  std::ranges::fill(status.theirs, status.ours);
  std::atomic_ref(status.failure).store(0);
  if (!unreachable_.empty()) return;
  auto* const memory = reinterpret_cast<char*>(view().memory[group_.rank()]);
  constexpr i64 zeros = offsetof(LamportFlags, terms);
  transport_->fill(memory, 0, zeros);
  transport_->fill(memory + zeros, sentinel, memory_bytes(group_.world(), capacity_) - zeros);
}

void Communicator::reset() {
  const Exclusive exclusive(busy_);
  const ContextScope context(*executor_);
  const std::vector<u64> calls = group_.gather(nccl() != nullptr ? nccl()->calls() : 0);
  const bool unmatched = std::ranges::count(calls, calls.front()) < std::ssize(calls);
  if (unmatched) abort();  // That ends the call which has no partner, and the kernel after it.
  group_.together([&] { transport_->wait_until_idle(); });
  const std::vector<u8> ended = group_.gather(static_cast<u8>(nccl() != nullptr && nccl()->has_ended()));
  if (unmatched || std::ranges::count(ended, 1) > 0) {
    if (nccl() != nullptr) nccl()->end();
    start_nccl();
  }
  group_.together([&] { refill(); });
}

}  // namespace rtk
