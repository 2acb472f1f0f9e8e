#include "measure/timer.h"

#include <algorithm>

#include "core/extent.h"
#include "measure/placement.h"

namespace rtk {
namespace {

constexpr i64 rotation_bytes = 400'000'000;
constexpr i64 most_sets = 512;      // A tiny problem is bound by latency, and cannot fill the rotation anyway.
constexpr i64 least_gpu_calls = 8;  // In a graph, so that the gap between two replays counts for little.
constexpr i64 pattern_bytes = 4 << 20;
constexpr i64 spare_bytes = 64 << 20;  // Left free for kernels, graphs and the trial that checks them.
constexpr i64 alignment = 256;

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Timer::Timer(Engine& engine, Executor& executor, const Problem& closed)
    : engine_(engine), executor_(executor), harness_(executor.harness()) {
  const Op& op = *closed.op;
  const Placement placement(closed);
  std::array<i64, Call::max_operands + 1> starts{};
  for (std::size_t at = 0; at < op.operands.size(); ++at) {
    const Tensor& tensor = placement.call.tensors[at];
    starts[at + 1] = starts[at];
    if (!tensor.given()) continue;
    const bool updated = op.operands[at].role == Operand::Role::updated;
    updates_ |= updated && element_count(tensor) == element_count(placement.call.tensors[0]);
    if (op.operands[at].role != Operand::Role::scratch)
      bytes_ += element_count(tensor) * size_of(tensor.dtype) * (updated ? 2 : 1);
    // The last of an interleaved pair ends one element beyond the first.
    const i64 span = span_bytes(tensor) + (placement.interleaved ? size_of(tensor.dtype) : 0);
    if (!placement.interleaved || at != 1) starts[at + 1] += round_up(placement.offsets[at] + span, alignment);
  }
  set_bytes_ = round_up(starts[op.operands.size()], 2 * alignment);
  sets_.assign(allocate_sets(std::min(ceil_div(rotation_bytes, set_bytes_), most_sets)), placement.call);

  Random random(1);
  Call on_host = placement.call;
  std::array<std::vector<u8>, Call::max_operands> patterns;
  for (std::size_t at = 0; at < op.operands.size(); ++at) {
    patterns[at].resize(std::min(starts[at + 1] - starts[at], op.operands[at].as_arranged ? INT64_MAX : pattern_bytes));
    fill_random(patterns[at], on_host.tensors[at].dtype, Fill::ordinary, random);
    if (patterns[at].empty()) continue;
    on_host.tensors[at].data = patterns[at].data() + placement.offsets[at];
    for (u8* set = memory_; Call& call : sets_) {
      call.tensors[at].data = set + starts[at] + placement.offsets[at];
      call.tensors[at].device = executor.device();
      set += set_bytes_;
    }
  }
  op.fill_indices(on_host);
  for (u8* set = memory_; Call& call : sets_) {
    if (placement.interleaved) {
      call.tensors[1] = call.tensors[0];
      call.tensors[1].data = static_cast<u8*>(call.tensors[0].data) + size_of(call.tensors[0].dtype);
    }
    const int fixed = op.fix_inputs(on_host, call);
    if (set != memory_) harness_->copy(set, memory_, set_bytes_);
    for (int at = 0; at < std::ssize(op.operands); ++at) {
      if (patterns[at].empty() || (set != memory_ && at != fixed)) continue;
      // A pattern is uploaded once, and then doubled until it fills its tensor.
      u8* const first = set + starts[at];
      const i64 size = starts[at + 1] - starts[at];
      harness_->upload(first, patterns[at].data(), std::ssize(patterns[at]));
      for (i64 done = std::ssize(patterns[at]); done < size; done *= 2) {
        harness_->copy(first + done, first, std::min(done, size - done));
      }
    }
    set += set_bytes_;
  }
}

/// A server leaves little of its GPU free. Fewer sets may stay in the cache, but still tell configs apart.
i64 Timer::allocate_sets(i64 wanted) {
  for (i64 count = wanted;; count /= 2) {
    try {
      const std::unique_ptr<Harness> spare = executor_.harness();
      if (count > 1) spare->allocate(spare_bytes);
      memory_ = static_cast<u8*>(harness_->allocate(set_bytes_ * count));
      return count;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory || count == 1) throw;
    }
  }
}

std::vector<double> Timer::time_each(const std::function<void(std::size_t)>& call, int repeats, i64 most_calls) {
  const i64 calls =
      std::min(round_up(executor_.target().is_gpu() ? least_gpu_calls : 1, std::ssize(sets_)), most_calls);
  std::vector<double> times = harness_->time(
      [&] {
        for (i64 at = 0; at < calls; ++at) call(next_set_++ % sets_.size());
      },
      repeats, [] {});
  for (double& time : times) time /= static_cast<double>(calls);
  return times;
}

std::vector<double> Timer::time(const Kernel& kernel, int repeats, const Launch& options) {
  Launch launch = options;
  launch.stream = harness_->stream();
  return time_each([&](std::size_t set) { engine_.launch(sets_[set], kernel, executor_, launch); }, repeats);
}

std::vector<double> Timer::time_briefly(const Kernel& kernel, int repeats, i64 most_calls) {
  const Launch launch{.stream = harness_->stream()};
  return time_each([&](std::size_t set) { engine_.launch(sets_[set], kernel, executor_, launch); }, repeats,
                   most_calls);
}

double Timer::ceiling(const Op& baseline, u64 context, int repeats) {
  const i64 vectors = std::max<i64>(std::min(bytes_ / (updates_ ? 3 : 2), set_bytes_ / 2) / vector_bytes, 1);
  const Problem problem =
      parse_problem(cat(baseline.name, " vectors=", vectors, " accumulate=", updates_), {{&baseline}}).closed();
  Call call = baseline.arrange(problem);
  const auto time_of = [&](const auto& enqueue) {
    const auto on_set = [&](std::size_t set) {
      call.tensors[0].data = memory_ + set * set_bytes_;
      call.tensors[1].data = memory_ + set * set_bytes_ + set_bytes_ / 2;
      enqueue();
    };
    return median(time_each(on_set, repeats));
  };
  const auto copy = [&] { harness_->copy(call.tensors[1].data, call.tensors[0].data, vectors * vector_bytes); };

  const Kernel* kernel = nullptr;
  try {
    kernel = &engine_.load({&baseline, baseline.classify(problem, executor_.target()), {}}, executor_, context);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    // A machine that is served from a bundle has no compiler. An update moves three bytes where a copy moves two.
    return time_of(copy) * (updates_ ? 1.5 : 1);
  }
  const double streamed = time_of([&] { engine_.launch(call, *kernel, executor_, {.stream = harness_->stream()}); });
  return updates_ ? streamed : std::min(streamed, time_of(copy));
}

}  // namespace rtk
