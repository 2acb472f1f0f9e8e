// copy and reduce_into between tensors that are contiguous along different axes.
#include "engine/warm_up.h"
#include "support/rig.h"

namespace test {
namespace {

/// Contiguous tensors of that shape, but for the source's strides.
Placement view(const std::string& options, const Dims& shape, const Dims& src_strides) {
  Placement placement(parse(options + " n=1").closed());
  Operands& tensors = placement.call.tensors;
  tensors[1] = {nullptr, tensors[1].dtype, shape, Device::cpu()};
  tensors[0] = {nullptr, tensors[1].dtype, shape, src_strides, Device::cpu()};
  return placement;
}

Problem problem_of(Placement placement) {
  for (u64 at = 0; at < 2; ++at) placement.call.tensors[at].data = reinterpret_cast<void*>((at + 1) << 40);
  return validate(placement.call);
}

const Placement& nchw_to_nhwc() {
  static const Placement placement = view("copy dtype=bf16", {3, 8, 9, 40}, {2880, 9, 1, 72});
  return placement;
}

class TransposedCopy : public OnSite {
 protected:
  std::string kernel_of(const Placement& placement) const {
    const Problem problem = problem_of(placement);
    return instantiate({problem.op, problem.op->classify(problem, target()), problem.config}, target()).name;
  }
};

TEST_P(TransposedCopy, GoesThroughTheTransposesKernels) {
  EXPECT_EQ(cat(problem_of(nchw_to_nhwc())), "copy dtype=bf16 batch=3 n=40 k=72");
  for (const Placement& placement : {
           nchw_to_nhwc(),
           view("copy dtype=u8", {333, 77}, {1, 350}),
           view("copy dtype=f32", {50, 3, 70}, {1, 3600, 50}),  // The batch lies between the matrices' axes.
           view("copy dtype=f32", {2, 50, 70}, {0, 1, 50}),
           view("copy dtype=i64 block_m=4096 block_n=262144", {50, 70}, {1, 50}),
           view("reduce_into dtype=bf16 op=add", {64, 128}, {1, 64}),
       }) {
    EXPECT_TRUE(kernel_of(placement).starts_with("transpose_")) << kernel_of(placement);
    EXPECT_TRUE(matches(placement));
  }
}

TEST_P(TransposedCopy, KeepsTheStridedKernelForWhatNoTransposeDoes) {
  for (const Placement& placement : {
           view("reduce_into dtype=f32 op=max", {50, 70}, {1, 50}),
           view("reduce_into dtype=i32 op=add", {50, 70}, {1, 50}),
           view("copy dtype=bf16", {4, 5, 6, 7}, {1, 4, 20, 120}),
       }) {
    EXPECT_FALSE(kernel_of(placement).starts_with("transpose_"));
    EXPECT_TRUE(matches(placement));
  }
}

TEST_P(TransposedCopy, IsWarmedByTheLineThatTheFirstReleaseWroteForIt) {
  warm_up(engine(), {parse("copy dtype=bf16 batch=3 m=72 n=40 layout=strided")}, device());
  engine().gate().close();
  EXPECT_TRUE(matches(nchw_to_nhwc()));
  EXPECT_EQ(engine().stats().fallbacks, 0);
}

RUN_ON(TransposedCopy, all_sites);

}  // namespace
}  // namespace test
