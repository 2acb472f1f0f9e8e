// A cluster kernel for Hopper: out[k] += (k + 1) * x, for each of the four blocks of a cluster. The blocks fetch a tile
// of x once between them, by multicast, and each adds its own multiple into its own matrix by a reducing store.
//
// With no such GPU it compiles the kernel, and exits with 77 to say that it did not run.
#include <rt/rtkernels.h>

#include <cstdio>

#include "memory.h"

namespace {

constexpr const char* source = R"(
#include "common/tma.cuh"

namespace rt::device {
template <typename Spec>
RT_FN void fan_out(const typename Spec::Params& p) {
  const Mbarrier loaded{Shared{0}};
  const Shared from{1024}, to = from + p.x.tile.shared_bytes();
  const i32 k = cluster_rank(), row = block_index() / Spec::num_ctas * Spec::block_m;
  if (thread_index() == 0) {
    loaded.init(1);
    loaded.arrive(p.x.tile.bytes());
  }
  cluster_barrier();  // Every block is ready to receive.

  constexpr ClusterLayout cluster{{1, Spec::num_ctas, 1, 1}};
  if (thread_index() == 0) tma::Tiles(p.x).load_multicast({row, 0}, from, loaded, cluster.multicast_mask(k, ClusterLayout::Mode::m), k);
  loaded.wait(0);
  for (i32 at = thread_index(); at < Spec::block_m * 32; at += Spec::threads) {
    const f32 value = (from + p.x.tile.offset({at / 32, at % 32})).template load<f32>();
    (to + p.out.tile.offset({0, at / 32, at % 32})).store((k + 1) * value);
  }
  tma::fence_shared_for_copies();
  cluster_barrier();  // This block has written its tile, and no block ends while a multicast is under way.

  if (thread_index() == 0) {
    tma::Tiles(p.out).template reduce<tma::Reduce::add>({k, row, 0}, to);
    tma::commit_stores();
    tma::wait_for_store_reads<0>();
  }
}
})";

int launch() {
  const rt::Template fan_out({
      .name = "fan_out",
      .gpu_source = source,
      .arguments = {"x: multicast_load f32[m, 32] tile=block_m,32 swizzle=128",
                    "out: reduce f32[4, m, 32] tile=1,block_m,32"},
      .space = {{.block_m = 64, .num_warps = 4, .num_ctas = 4}},
      .geometry =
          [](const rt::Choice& choice) {
            return rt::Geometry{choice.tiles("m", "block_m") * choice["num_ctas"], 1024 + choice["x"] + choice["out"]};
          },
  });
  const rt::Device device = example::open_device();
  const std::int64_t m = 1000;  // The last tile sticks out, and TMA sees to it.
  const example::Array<float> x(device, m * 32), out(device, 4 * m * 32);
  for (std::int64_t at = 0; at < m * 32; ++at) x[at] = static_cast<float>(at);
  for (std::int64_t at = 0; at < 4 * m * 32; ++at) out[at] = 1;
  try {
    fan_out.launch({x.as(rt::DType::f32, {m, 32}), out.as(rt::DType::f32, {4, m, 32})});
  } catch (const rt::Error& error) {
    if (error.kind() != rt::ErrorKind::unavailable) throw;
    std::printf("not run: %s\n", error.what());
    const std::string about = rt::report::explain(rt::Problem::parse("user.fan_out m=1000"), "sm_90a");
    return about.find("multicast::cluster") != std::string::npos ? 77 : 1;
  }
  example::wait(device);
  for (std::int64_t at = 0; at < 4 * m * 32; ++at) {
    const std::int64_t k = at / (m * 32);
    if (out[at] != 1 + static_cast<float>(k + 1) * x[at % (m * 32)]) return 1;
  }
  std::printf("all four matrices are right\n");
  return 0;
}

}  // namespace

int main() { return example::run(launch); }
