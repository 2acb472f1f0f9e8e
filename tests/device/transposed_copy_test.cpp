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

Placement with_dst_strides(Placement placement, const Dims& strides) {
  placement.call.tensors[1].strides = strides;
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

/// A contiguous tensor of that shape, with its axes put in that order.
Placement permuted(const std::string& options, const Dims& shape, const std::vector<int>& order) {
  Dims sizes = shape, strides = shape;
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    sizes[axis] = shape[order[axis]];
    strides[axis] = rt::contiguous_strides(shape)[order[axis]];
  }
  return view(options, sizes, strides);
}

TEST_P(TransposedCopy, TransposesUnderEveryOrderOfFiveAxesThatMovesTheLast) {
  std::vector order{0, 1, 2, 3, 4};
  do {
    const Placement placement = permuted("copy dtype=f32", {2, 3, 5, 4, 7}, order);
    EXPECT_EQ(kernel_of(placement).starts_with("transpose_"), order.back() != 4);
    EXPECT_TRUE(matches(placement)) << testing::PrintToString(order);
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(TransposedCopy, GoesAlongOuterAxesInEveryKernelThatTakesThem) {
  const std::string text = "copy dtype=bf16 batch=2 m=3 n=40 k=72";
  EXPECT_EQ(cat(problem_of(Placement(parse(text).closed()))), text);
  const std::pair<Placement, std::string> cases[] = {
      {permuted("copy dtype=bf16", {70, 3, 2, 45}, {3, 2, 1, 0}), "ragged"},
      {permuted("copy dtype=bf16 block_m=32 block_n=32 num_warps=4 num_stages=1", {64, 3, 2, 64}, {3, 2, 1, 0}),
       "ragged"},
      {permuted("copy dtype=u8 block_m=64 block_n=64 num_stages=2", {200, 2, 3, 2, 77}, {4, 3, 2, 1, 0}), "ragged"},
      {permuted("reduce_into dtype=bf16 op=add block_m=256 block_n=64", {3, 256, 2, 64}, {2, 0, 3, 1}), "ragged"},
      {permuted("reduce_into dtype=f32 op=add block_m=128 block_n=32", {2, 130, 3, 33}, {2, 0, 3, 1}), "ragged"},
      {permuted("copy dtype=bf16", {3, 900, 2, 5}, {2, 0, 3, 1}), "thin"},
      // Only the outer axis takes the destination's matrices off their alignment.
      {with_dst_strides(permuted("copy dtype=bf16", {300, 8, 3, 4}, {2, 0, 3, 1}), {9603, 32, 8, 1}), "thin"}};
  for (const auto& [placement, kernel] : cases) {
    EXPECT_TRUE(!target().is_gpu() || kernel_of(placement).find(kernel) != std::string::npos) << kernel_of(placement);
    EXPECT_TRUE(matches(placement));
    EXPECT_TRUE(matches(placement, {.max_sms = 1}));
  }
}

TEST_P(TransposedCopy, KeepsTheStridedKernelForWhatNoTransposeDoes) {
  for (const Placement& placement : {
           view("reduce_into dtype=f32 op=max", {50, 70}, {1, 50}),
           view("reduce_into dtype=i32 op=add", {50, 70}, {1, 50}),
           view("copy dtype=bf16", {4, 5, 6, 7}, {2, 8, 40, 240}),
       }) {
    EXPECT_FALSE(kernel_of(placement).starts_with("transpose_"));
    EXPECT_TRUE(matches(placement));
  }
}

TEST_P(TransposedCopy, IsServedByTheGeneralVariantIfOnlyAStridedCopyWasWarmed) {
  warm_up(engine(), {parse("copy dtype=bf16 batch=3 m=72 n=40 layout=strided")}, device());
  engine().gate().close();
  EXPECT_TRUE(matches(nchw_to_nhwc()));
  EXPECT_EQ(engine().stats().fallbacks, 1);
}

RUN_ON(TransposedCopy, all_sites);

}  // namespace
}  // namespace test
