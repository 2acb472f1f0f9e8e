// A kernel of your own, y += alpha * x, for NVIDIA, AMD and the CPU, with the library's cache and tuner.
#include <rt/rtkernels.h>

#include <cstdio>

#include "memory.h"

namespace {

constexpr const char* gpu_source = R"(
namespace rt::device {
template <typename Spec>
RT_FN void axpy(const typename Spec::Params& p) {
  const i64 end = min<i64>(p.n, (block_index() + i64{1}) * Spec::block_n);
#pragma unroll 4
  for (i64 i = i64{block_index()} * Spec::block_n + thread_index(); i < end; i += Spec::threads) {
    p.y[i] = narrow<typename Spec::dtype>(widen(p.y[i]) + p.alpha * widen(p.x[i]));
  }
}
})";

constexpr const char* cpu_source = R"(
namespace rt::device {
template <typename Spec>
RT_FN void axpy(const typename Spec::Params& p, i64 task) {
  const i64 end = min<i64>(p.n, (task + 1) * Spec::block_n);
  for (i64 i = task * Spec::block_n; i < end; ++i) {
    p.y[i] = narrow<typename Spec::dtype>(widen(p.y[i]) + p.alpha * widen(p.x[i]));
  }
}
})";

int tune_and_launch() {
  const rt::Template axpy({
      .name = "axpy",
      .gpu_source = gpu_source,
      .cpu_source = cpu_source,
      .arguments = {"alpha: f32", "x: in dtype[n]", "y: inout dtype[n]"},
      .space = {{.block_n = 256, .num_warps = 4},
                {.block_n = 1024, .num_warps = 8},
                {.block_n = 16384, .num_warps = 8}},
      .geometry = [](const rt::Choice& choice) { return rt::Geometry{.blocks = choice.tiles("n", "block_n")}; },
  });
  const rt::Device device = example::open_device();
  const rt::TuneResult tuned = rt::autotune(rt::Problem::parse("user.axpy dtype=f32 n=1000000"), device);
  std::printf("%s: %.1f us, against %.1f us by default\n", tuned.config.c_str(), tuned.best_us, tuned.default_us);

  const std::int64_t n = 999'999;
  const example::Array<float> x(device, n), y(device, n);
  for (std::int64_t at = 0; at < n; ++at) x[at] = y[at] = static_cast<float>(at);
  axpy.launch({2.0F, x.as(rt::DType::f32, {n}), y.as(rt::DType::f32, {n})});
  example::wait(device);
  for (std::int64_t at = 0; at < n; ++at) {
    if (y[at] != 3 * x[at]) return 1;
  }
  return 0;
}

}  // namespace

int main() { return example::run(tune_and_launch); }
