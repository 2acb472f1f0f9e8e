// A server's life: warm up, freeze, capture graphs, and serve changing token counts from several threads.
#include <rt/rtkernels.h>

#include <atomic>
#include <cstdio>
#include <map>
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

int serve() {
  const rt::Device device = example::open_device();
  // m, the token count, is left out, so it may be anything. rt::read_manifest would read these lines from a file.
  const rt::WarmUpResult warmed = rt::warm_up({rt::Problem::parse("hadamard_quantize dtype=bf16 n=1024 width=128"),
                                               rt::Problem::parse("transpose_copy dtype=e4m3 batch=1 n=1024")},
                                              device);
  std::printf("%d kernels compiled, %d from the cache\n", warmed.compiled, warmed.cached);
  rt::freeze();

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
  const rt::Stats after = rt::stats();
  std::printf("1000 requests: %d wrong, %lu loads, %lu fallbacks\n", wrong.load(), after.loads - before.loads,
              after.fallbacks);
  return wrong == 0 && after.loads == before.loads && after.fallbacks == 0 ? 0 : 1;
}

}  // namespace

int main() { return example::run(serve); }
