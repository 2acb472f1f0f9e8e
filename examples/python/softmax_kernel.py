"""A kernel of your own: the softmax of each row, for NVIDIA, AMD and the CPU, with the library's cache and tuner."""

import torch

import rtkernels

# Each of `step` threads takes every step-th column. On the CPU, one thread takes them all.
ROW = """
#include "common/math.h"
#include "common/reduce.h"

namespace rt::device {
template <typename Spec>
RT_FN void softmax_row(const typename Spec::Params& p, i64 row, i64 first, i64 step) {
  const auto* x = p.x + row * p.x_strides[0];
  const auto logit = [&](i64 i) { return widen(x[i]) * p.scale; };

  f32 top = -0x1.fffffep127F;
  for (i64 i = first; i < p.n; i += step) top = max(top, logit(i));
  top = block_max(top);

  f32 sum = 0;
  for (i64 i = first; i < p.n; i += step) sum += exp(logit(i) - top);
  sum = block_sum(sum);

  for (i64 i = first; i < p.n; i += step)
    p.y[row * p.n + i] = narrow<typename Spec::dtype>(exp(logit(i) - top) / sum);
}
}
"""

GPU = """
namespace rt::device {
template <typename Spec>
RT_FN void softmax(const typename Spec::Params& p) {
  softmax_row<Spec>(p, block_index(), thread_index(), Spec::threads);
}
}
"""

CPU = """
namespace rt::device {
template <typename Spec>
RT_FN void softmax(const typename Spec::Params& p, i64 task) {
  softmax_row<Spec>(p, task, 0, 1);
}
}
"""

softmax = rtkernels.Template(
    name="softmax",
    gpu_source=ROW + GPU,
    cpu_source=ROW + CPU,
    # More warps add in another order, which can move a bf16 result by one step: 1 part in 128.
    arguments=["x: in dtype[m, n] strided", "scale: f32", "y: out dtype[m, n] rtol=0.008"],
    space=[rtkernels.Config(num_warps=warps) for warps in (4, 8, 16)],
    geometry=lambda choice: rtkernels.Geometry(blocks=choice["m"]),
)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tuned = rtkernels.autotune("user.softmax dtype=bf16 m=64 n=4000", device, seconds=5)
    print(f"{tuned.config}: {tuned.best_us:.1f} us, against {tuned.default_us:.1f} us by default")

    x = torch.randn(64, 4096, dtype=torch.bfloat16, device=device)[:, :4000]  # Its rows lie 4096 apart.
    y = torch.empty(x.shape, dtype=x.dtype, device=device)
    softmax(x, 0.5, y)
    torch.testing.assert_close(y, torch.softmax(x.float() * 0.5, dim=1).to(y.dtype), rtol=0.008, atol=0)
    print("It agrees with torch.softmax.")
