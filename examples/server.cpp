// The three levels of docs/serving.md, for a server that captures graphs and serves changing token counts from threads.
// Each level is a process of its own: `server`, `server warm` and `server bundle`.
#include <rt/rtkernels.h>

#include <atomic>
#include <cstdio>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

#include "memory.h"

namespace {

using rt::DType;

constexpr std::int64_t hidden = 1024, most_tokens = 300;

class Worker {
 public:
  /// Decoding has a few fixed batch sizes, and on a GPU each gets a graph.
  explicit Worker(rt::Device device) : device_(device), stream_(example::make_stream(device)) {
    for (std::int64_t at = 0; at < most_tokens * hidden; ++at) x_[at] = example::to_bf16(1);
    for (std::int64_t tokens = 1; tokens <= 8 && example::is_gpu(device); tokens *= 2) {
      void* graph = nullptr;
      example::cuda("cuStreamBeginCapture_v2", stream_, 1);
      step(tokens);
      example::cuda("cuStreamEndCapture", stream_, &graph);
      example::cuda("cuGraphInstantiateWithFlags", &graphs_[tokens], graph, 0ULL);
    }
  }

  /// A row of ones rotates to sqrt(width) in its first column, which is the row's largest and so becomes 448.
  bool serve(std::int64_t tokens) {
    q_t_[tokens - 1] = 0;
    if (graphs_.contains(tokens)) {
      example::cuda("cuGraphLaunch", graphs_[tokens], stream_);
    } else {
      step(tokens);
    }
    example::wait(device_, stream_);
    return q_t_[tokens - 1] == 0x7e;
  }

 private:
  void step(std::int64_t tokens) {
    const rt::Tensor q = q_.as(DType::e4m3, {tokens, hidden});
    rt::hadamard_quantize(x_.as(DType::bf16, {tokens, hidden}), q, scales_.as(DType::f32, {tokens}), {.width = 128},
                          {.stream = stream_});
    rt::transpose_copy(q, q_t_.as(DType::e4m3, {hidden, tokens}), {.stream = stream_, .pdl = true});
  }

  rt::Device device_;
  void* stream_;
  example::Array<std::uint16_t> x_{device_, most_tokens * hidden};
  example::Array<std::uint8_t> q_{device_, most_tokens * hidden}, q_t_{device_, most_tokens * hidden};
  example::Array<float> scales_{device_, most_tokens};
  std::map<std::int64_t, void*> graphs_;
};

/// Returns whether every answer was right. `during` has the counters, with only the loads of this run.
bool serve(rt::Stats& during) {
  const rt::Stats before = rt::stats();
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads(4);
  for (std::int64_t number = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, first = number++] {
      Worker worker(example::open_device());
      for (std::int64_t request = first; request < 1000; request += 4) {
        wrong += worker.serve(request % 3 == 0 ? request % most_tokens + 1 : 1 << request % 7 / 2) ? 0 : 1;
      }
    });
  }
  threads.clear();
  during = rt::stats();
  during.loads -= before.loads;
  std::printf("1000 requests: %d wrong, %lu stalls of %.2f s in all, %lu loads, %lu fallbacks\n", wrong.load(),
              during.stalls, during.stall_seconds, during.loads, during.fallbacks);
  return wrong == 0;
}

constexpr const char* manifest = "kernels.txt";
constexpr const char* bundle = "bundle";

/// Each op's first call waits for a compile. The run is also the trial that records the manifest.
int do_nothing() {
  rt::Stats during;
  const bool right = serve(during);
  rt::write_manifest(manifest, rt::used_problems());
  return right ? 0 : 1;
}

int warm() {
  const rt::WarmUpResult warmed = rt::warm_up(rt::read_manifest(manifest), example::open_device());
  std::printf("%d kernels compiled, %d from the cache\n", warmed.compiled, warmed.cached);
  rt::Stats during;
  return serve(during) && during.loads == 0 ? 0 : 1;
}

/// A build machine would make the bundle, with `rtk precompile`, and the server would be given RTK_BUNDLE.
int bundle_and_freeze() {
  const rt::Device device = example::open_device();
  rt::precompile(rt::read_manifest(manifest), {device.text()}, bundle);
  rt::configure({.bundle = bundle});
  rt::warm_up(rt::read_manifest(manifest), device);
  rt::freeze();
  rt::Stats during;
  return serve(during) && during.fallbacks == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view level = argc > 1 ? argv[1] : "";
  return example::run(level == "bundle" ? bundle_and_freeze : level == "warm" ? warm : do_nothing);
}
