// The measurements that Python would blur, as one JSON object: the host time of a warm call beside a bare launch of the
// same kernel, host memory over a million shapes, and the all-reduce beside its bare protocol and beside two kernels.
#include <malloc.h>
#include <rt/rtkernels.h>

#include <cstdio>
#include <cstdlib>

#include "api/process.h"
#include "backends/cuda/driver.h"
#include "base/stopwatch.h"
#include "measure/local_ranks.h"
#include "measure/timer.h"
#include "ops/ops.h"

namespace {

using namespace rtk;

std::vector<std::string> fields;

void report(std::string_view name, double value) {
  fields.push_back(cat('"', name, "\": ", static_cast<float>(value)));
}

/// The two take turns, in batches short enough that the driver's queue never fills.
void host_time(Executor& executor, Harness& harness, const Tensor& src, const Tensor& dst) {
  constexpr int batch = 200;
  const CudaDriver driver;
  const ContextScope context(executor);
  const Call call{{&transpose_copy_op()}, {src, dst}};
  const Kernel& kernel = engine().kernel_for(validate(call), executor, context.id());
  Plan plan(kernel.block);
  transpose_copy_op().plan(call, kernel, executor.target(), 0, plan);
  const CudaLaunchConfig config{{static_cast<unsigned>(plan.blocks), 1, 1},
                                {static_cast<unsigned>(plan.block.threads), 1, 1},
                                static_cast<unsigned>(plan.block.shared_bytes),
                                harness.stream(),
                                nullptr,
                                0};
  void* params = const_cast<void*>(plan.params());
  const auto time = [&](const auto& launch) {
    driver.wait_for_stream(config.stream);
    const Stopwatch stopwatch;
    for (int at = 0; at < batch; ++at) launch();
    return stopwatch.microseconds() / batch;
  };
  std::vector<double> bare, ours;
  for (int round = 0; round < 301; ++round) {
    bare.push_back(time([&] { driver.launch(&config, kernel.function.handle, &params, nullptr); }));
    ours.push_back(time([&] { rt::transpose_copy(src, dst, {.stream = config.stream}); }));
  }
  report("bare_launch_us", median(bare));
  report("warm_call_us", median(ours));
}

void heap_growth(Harness& harness, Device device, void* from, void* to) {
  rt::warm_up({rt::Problem::parse("transpose_copy dtype=u8")}, device);
  i64 before = 0;
  for (i64 shape = -10'000; shape < 1'000'000; ++shape) {
    if (shape == 0) before = static_cast<i64>(mallinfo2().uordblks);
    const Dims dims{std::abs(shape) % 100 + 1, std::abs(shape) / 100 % 100 + 1, std::abs(shape) / 10'000 + 1};
    rt::transpose_copy({from, DType::u8, dims, device}, {to, DType::u8, {dims[0], dims[2], dims[1]}, device},
                       {.stream = harness.stream()});
  }
  u8 last = 0;
  harness.download(&last, to, 1);  // Waits for the stream.
  report("heap_growth_bytes_over_a_million_shapes",
         static_cast<double>(static_cast<i64>(mallinfo2().uordblks) - before));
}

/// The least that a polling exchange can do: a word a thread, the host's own round counter, no flags and no timeout but
/// a last resort. It uses a communicator only for its memory.
constexpr const char* bare_protocol = R"(
namespace rt::device {
template <typename Spec>
RT_FN void bare_protocol(const typename Spec::Params& p) {
  const u32 at = block_index() * Spec::threads + thread_index();
  const auto word = [&](u32 rank, u32 round, u32 sender) {
    return reinterpret_cast<volatile u32*>(p.peers.memory[rank] + 1) + (round % 3 * Spec::world + sender) * 4096 + at;
  };
  for (u32 peer = 0; peer < Spec::world; ++peer) *word(peer, p.round, p.peers.rank) = at;
  for (u32 peer = 0; peer < Spec::world; ++peer) *word(p.peers.rank, p.round + 2, peer) = sentinel;
  for (int polls = 0; polls < 100000; ++polls) {
    bool all = true;
    for (u32 peer = 0; peer < Spec::world; ++peer) all &= *word(p.peers.rank, p.round, peer) != sentinel;
    if (all) return;
  }
  *p.peers.status = 1;
}
})";

void all_reduce(Device device) {
  const rt::Template bare({.name = "bare_protocol",
                           .gpu_source = bare_protocol,
                           .arguments = {"peers: lamport", "round: i32", "x: in bf16[1, 8192]", "world: const"},
                           .space = {{.num_warps = 16}},
                           .geometry = [](const rt::Choice&) { return rt::Geometry{8}; }});
  const auto problem = [](const std::string& text) { return read_problem(text.c_str()).closed(); };
  for (const int world : {2, 4, 8}) {
    rt::warm_up({rt::Problem::parse(cat("user.bare_protocol world=", world))}, device);
    LocalRanks ranks(engine(), {.world = world, .capacity = 1 << 20, .device = device, .timeout_seconds = 2});
    const Problem small = problem("all_reduce dtype=bf16 n=8192");
    report(cat("all_reduce_world", world, "_us"), ranks.time(small, 9));

    const Problem norm = problem("all_reduce_rmsnorm dtype=bf16 m=16 n=4096");
    report(cat("fused_norm_world", world, "_us"), ranks.time(norm, 9));
    report(cat("separate_norm_world", world, "_us"),
           ranks.time(norm, 9, [&](int rank, Call& call, const Launch& launch) {
             Call sum{all_reduce_op().defaults(), {call.tensors[0], call.tensors[1]}};
             ranks[rank].run(sum, launch);
             call.tensors[0] = call.tensors[1];
             engine().run(call, launch);  // With no communicator, only the norm.
           }));

    ranks.each([&](int rank) { ranks[rank].reset(); });
    std::vector<int> rounds(world);
    report(cat("bare_protocol_world", world, "_us"),
           ranks.time(small, 9, [&](int rank, Call& call, const Launch& launch) {
             rt_lamport_view view{};
             std::memcpy(&view, &ranks[rank].view(), sizeof(ranks[rank].view()));
             bare.launch({view, rounds[rank]++, call.tensors[0], world}, launch);
           }));
  }
}

}  // namespace

int main(int argc, char** argv) {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  int status = 0;
  try {
    const Device device = argc > 1 ? Device::parse(argv[argc - 1]) : Device::best();
    Executor& executor = engine().executor(device);
    const ContextScope context(executor);
    const auto harness = executor.harness();
    void* const from = harness->allocate(2 << 20);
    void* const to = harness->allocate(2 << 20);
    if (device.kind == DeviceKind::cuda) {
      host_time(executor, *harness, {from, DType::bf16, {256, 256}, device}, {to, DType::bf16, {256, 256}, device});
      all_reduce(device);
    }
    heap_growth(*harness, device, from, to);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  std::printf("{%s}\n", join(fields).c_str());
  return status;
}
