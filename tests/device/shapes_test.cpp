// Shapes that break 32-bit offsets, grid limits and alignment checks.
#include <rt/rtkernels.h>

#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

class Shapes : public OnSite {};

TEST_P(Shapes, MoreThan65536RowsTilesOrBatchesOnEachAxis) {
  for (const std::string_view sizes : {"m=1100000 n=16 block_m=16 block_n=16", "m=16 n=1100000 block_m=16 block_n=16",
                                       "batch=70000 m=2 n=80", "batch=66000 m=16 n=80"}) {
    EXPECT_TRUE(matches(cat("transpose_copy dtype=u8 ", sizes)));
  }
  EXPECT_TRUE(matches("hadamard_quantize dtype=bf16 m=70000 n=32 width=32"));
  EXPECT_TRUE(matches("transpose_quantize dtype=bf16 batch=66000 m=2 n=3"));
}

TEST_P(Shapes, EachTensorMayBeOffsetByItself) {
  for (const std::string_view text :
       {"transpose_add dtype=f16 m=96 n=160", "hadamard dtype=bf16 m=3 n=256 width=128 pre=f32,f16 post=f16,f32",
        "hadamard_quantize dtype=bf16 m=3 n=256 width=128 pre=f32,f16", "transpose_quantize dtype=bf16 m=96 n=160"}) {
    const Problem problem = parse(std::string(text)).closed();
    for (std::size_t at = 0; at < problem.op->operands.size(); ++at) {
      Placement placement(problem);
      placement.offsets[at] = size_of(placement.call.tensors[at].dtype);
      EXPECT_TRUE(matches(placement)) << problem.op->operands[at].name;
    }
  }
}

TEST_P(Shapes, AnFp8MatrixOfMoreThan2To31Elements) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "it takes 5 GB, and all the work is in a kernel";
#endif
  constexpr i64 m = 49152, n = 50304;
  const auto bench = executor().harness();
  auto* const src = static_cast<u8*>(bench->allocate(m * n));
  auto* const dst = static_cast<u8*>(bench->allocate(m * n));
  // A prime period, so that no wrong offset lands on the same bytes.
  Array pattern(executor(), DType::u8, {1'000'003});
  for (i64 at = 0; at < m * n; at += pattern.size())
    bench->copy(src + at, pattern.tensor.data, std::min(pattern.size(), m * n - at));
  rt::transpose_copy({src, DType::e4m3, {m, n}, device()}, {dst, DType::e4m3, {n, m}, device()},
                     {.stream = bench->stream()});
  std::vector<u8> row(m);
  for (i64 j = n - 1; j >= 0; j -= 997) {
    bench->download(row.data(), dst + j * m, m);
    for (i64 i = 0; i < m; ++i) ASSERT_EQ(row[i], pattern.bytes[(i * n + j) % pattern.size()]) << i << ", " << j;
  }
}

TEST_P(Shapes, CopiesOfFiveAxesInAnyOrder) {
  Random random(1);
  for (int round = 0; round < 24; ++round) {
    Placement placement(parse(round % 2 == 0 ? "copy dtype=f16 n=1" : "reduce_into dtype=bf16 n=1 op=max").closed());
    const Dims shape{3, random.between(1, 5), 4, random.between(1, 300), 8 * random.between(1, 5)};
    for (Tensor& tensor : std::span(placement.call.tensors).first(2)) {
      tensor.shape = shape;
      tensor.strides = rt::contiguous_strides({shape[0], shape[1] + 1, shape[2] + 1, shape[3] + 1, shape[4] + 8});
    }
    Dims& from = placement.call.tensors[0].strides;
    if (round % 3 == 0) std::swap(from[random.between(0, 4)], from[random.between(0, 4)]);
    if (round % 5 == 0) from[random.between(0, 3)] = 0;
    placement.call.options.config.tma = round % 4 < 2 ? 1 : -1;
    EXPECT_TRUE(matches(placement));
  }
}

RUN_ON(Shapes, real_sites);

}  // namespace
}  // namespace test
