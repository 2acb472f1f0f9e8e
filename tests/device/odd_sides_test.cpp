// Matrices and rows that are no whole tiles or vectors, which kernels still move as vectors.
#include <rt/rtkernels.h>

#include <cstring>

#include "ops/common.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

class OddSides : public OnSite {};

/// The rows of q_t begin at every distance from a sector, and end just before, on and after the edge of a tile.
TEST_P(OddSides, TransposeQuantizeTakesAnyTokenCount) {
  std::vector<std::string> problems;
  for (const int m : {31, 33, 100, 127, 129, 225, 255, 260, 385}) {
    problems.push_back(cat("transpose_quantize dtype=bf16 n=144 m=", m));
    problems.push_back(cat("transpose_quantize dtype=f32 batch=2 n=128 q=false per_matrix=true m=", m));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// So do the rows of src and q. Where rows have gaps between them, what lies there must not reach amax.
TEST_P(OddSides, TransposeQuantizeTakesAnyRowLength) {
  std::vector<std::string> problems;
  for (const int n : {33, 127, 129, 143, 260}) {
    problems.push_back(cat("transpose_quantize dtype=bf16 m=131 n=", n));
    problems.push_back(cat("transpose_quantize dtype=f16 m=160 q_t=false layout=unaligned n=", n));
    problems.push_back(cat("transpose_quantize dtype=f32 batch=2 m=129 q=false per_matrix=true n=", n));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});

  for (const i64 n : {43, 131, 301}) {
    const i64 m = n - 3, stride = n + 8;
    Array src(executor(), DType::bf16, {m, stride}), q(executor(), DType::e4m3, {m, n}),
        amax(executor(), DType::f32, {1});
    for (i64 at = 0; at < src.size(); ++at) src.set(at, at % stride < n ? 2 : 100);
    amax.set(0, 0);
    src.upload();
    amax.upload();
    engine().run({parse("transpose_quantize dtype=bf16"), {src.view({m, n}, {stride, 1}), q, {}, {}, amax}},
                 amax.launch());
    EXPECT_EQ(amax.download()[0], 2) << n;
  }
}

/// Where q's rows are shifted as the source's are, its codes go straight from registers, and otherwise from the tile.
TEST_P(OddSides, TransposeQuantizeTakesRowsThatAreShiftedAlikeOrNot) {
  Random random(4);
  for (int round = 0; round < 48; ++round) {
    const char* const options[] = {"dtype=bf16", "dtype=f32 batch=2", "dtype=f16 block_m=32 block_n=32 num_warps=1"};
    Placement placement(parse(cat("transpose_quantize ", options[round % 3], " m=", random.between(192, 300),
                                  " n=", random.between(256, 400)))
                            .closed());
    const i64 gap = random.between(0, 20), offset = random.between(0, 7);
    for (int at = 0; at < 3; ++at) {
      Tensor& tensor = placement.call.tensors[at];
      const bool is_alike = at < 2 && round % 2 == 0;
      tensor.strides[tensor.rank() - 2] += is_alike ? gap + 8 * at : random.between(0, 20);
      if (tensor.rank() == 3) tensor.strides[0] = tensor.shape[1] * tensor.strides[1];
      placement.offsets[at] = (is_alike ? offset : random.between(0, 7)) * size_of(tensor.dtype);
    }
    EXPECT_TRUE(matches(placement, {.max_sms = round % 4}));
  }
}

/// The three tensors have gaps and offsets of their own, so q's rows may join where the source's do not, or the
/// reverse.
TEST_P(OddSides, TransposeQuantizeTakesThinMatrices) {
  Random random(3);
  for (int round = 0; round < 120; ++round) {
    const i64 shorter = random.between(1, round % 5 == 0 ? 127 : 20);
    const i64 longer = random.between(1, random.one_in(2) ? 40 : 20'000 / shorter);
    const bool is_tall = random.one_in(2);
    const char* const options[] = {"dtype=bf16", "dtype=f32", "dtype=bf16 per_matrix=true", "dtype=f32 q=false"};
    Placement placement(
        parse(cat("transpose_quantize ", options[round % 4], " batch=", random.between(1, 20'000 / (longer * shorter)),
                  " m=", is_tall ? longer : shorter, " n=", is_tall ? shorter : longer))
            .closed());
    for (int at = 0; at < 3; ++at) {
      Tensor& tensor = placement.call.tensors[at];
      if (!tensor.given()) continue;
      const auto gap = [&] { return random.one_in(3) ? random.between(1, 20) : 0; };
      tensor.strides[tensor.rank() - 2] += gap();
      if (tensor.rank() == 3) tensor.strides[0] = tensor.shape[1] * tensor.strides[1] + gap();
      placement.offsets[at] = gap() * size_of(tensor.dtype);
    }
    EXPECT_TRUE(matches(placement, {.max_sms = round % 3}));
  }
}

/// From the shortest rows that go as Vectors, to those that a warp does not finish in one step.
TEST_P(OddSides, CopiesOfUnalignedRows) {
  std::vector<std::string> problems;
  for (const std::string_view op : {"copy dtype=u8", "copy dtype=i64", "reduce_into dtype=f16 op=add"}) {
    for (const int n : {8, 32, 64, 65, 79, 257, 1001, 4099}) {
      problems.push_back(cat(op, " layout=unaligned n=", n));
      problems.push_back(cat(op, " layout=unaligned m=17 n=", n));
    }
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 1});
}

/// A thread's elements lie along each axis in turn, which is shorter than its share, fills it, and leaves some over.
TEST_P(OddSides, CopiesByElements) {
  std::vector<std::string> problems;
  for (const std::string_view op : {"copy dtype=u8", "copy dtype=i64", "reduce_into dtype=f16 op=add"}) {
    for (const int size : {1, 7, 16, 64, 65, 79, 2048, 2177}) {
      for (const std::string_view axes : {"batch=2 m=3 n=", "batch=2 n=3 m=", "m=2 n=3 batch="})
        problems.push_back(cat(op, " layout=strided ", axes, size));
    }
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 1});
}

/// Tiles of part of a matrix and of several whole ones, whose runs are shorter than a Vector or end inside one.
TEST_P(OddSides, ThinMatricesAndBatchesOfSmallOnes) {
  std::vector<std::string> problems;
  for (const std::string_view op :
       {"transpose_copy dtype=u8", "transpose_copy dtype=f32", "transpose_add dtype=bf16", "transpose_add dtype=f64"}) {
    for (const std::string_view sizes : {"m=1 n=1", "m=1 n=5003", "m=5003 n=1", "m=3 n=4099", "batch=3 m=2050 n=3",
                                         "batch=1001 m=2 n=3", "batch=131 m=8 n=8", "batch=77 m=7 n=5"}) {
      problems.push_back(cat(op, ' ', sizes));
      problems.push_back(cat(op, ' ', sizes, " layout=unaligned"));
    }
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// Gaps part the runs on either side, or on both, and are left as they were.
TEST_P(OddSides, ThinMatricesWithGapsBetweenRowsOrMatrices) {
  Random random(2);
  for (int round = 0; round < 120; ++round) {
    const i64 size = i64{1} << round % 4;
    const i64 shorter = random.between(1, 31 / size), longer = random.between(1, random.one_in(2) ? 64 / size : 1500);
    const bool is_tall = random.one_in(2);
    Placement placement(parse(cat("transpose_copy dtype=", bytes_type(static_cast<int>(size)),
                                  " batch=", random.between(2, 3000 / longer), " m=", is_tall ? longer : shorter,
                                  " n=", is_tall ? shorter : longer))
                            .closed());
    for (int at = 0; at < 2; ++at) {
      Tensor& tensor = placement.call.tensors[at];
      const auto gap = [&] { return random.one_in(2) ? 0 : random.between(1, 20); };
      tensor.strides[1] += gap();
      tensor.strides[0] = tensor.shape[1] * tensor.strides[1] + gap();
      placement.offsets[at] = gap() * size;
    }
    EXPECT_TRUE(matches(placement, {.max_sms = round % 3}));
  }
}

/// A column's runs begin up to a sector early, so the last tile has more than its own run to write.
TEST_P(OddSides, ColumnsThatEndJustAboveTheEndOfATile) {
  std::vector<std::string> problems;
  for (const std::string_view op :
       {"transpose_copy dtype=u8", "transpose_copy dtype=f32", "transpose_add dtype=bf16 block_m=256 block_n=64"}) {
    for (const int m : {193, 207, 225, 239, 241, 249, 255, 256, 257})
      problems.push_back(
          cat(op, " n=131 layout=unaligned num_stages=2 m=", m, op.ends_with("64") ? "" : " block_m=128"));
  }
  expect_all_match(problems);
}

/// The last tile has from one row below its halo to a whole stretch of them. An add shows a row that is written twice.
TEST_P(OddSides, ThinTilesShareTheirUnalignedColumns) {
  std::vector<std::string> problems;
  for (const std::string_view op : {"transpose_copy dtype=u8", "transpose_add dtype=bf16", "transpose_add dtype=f64",
                                    "transpose_quantize dtype=bf16"}) {
    for (int m = 1001; m < 1300; m += 14) problems.push_back(cat(op, " n=", m % 3 + 1, " m=", 4 * m + m % 4));
  }
  expect_all_match(problems);
}

/// Their tiles go across first. Those of a quantising transpose do so unless the matrix is low and wide.
TEST_P(OddSides, TallMatricesWhoseRowsDoNotBeginOnLines) {
  expect_all_match({"transpose_copy dtype=u8 m=49168 n=144", "transpose_add dtype=bf16 batch=2 m=49153 n=67",
                    "transpose_quantize dtype=bf16 m=1296 n=144", "transpose_quantize dtype=bf16 m=272 n=400"});
}

/// Only beyond two million elements do these leave the square tiles, and then their own tiles have the full area.
TEST_P(OddSides, MatricesThatWouldHalfFillASquareTile) {
  expect_all_match({"transpose_copy dtype=bf16 m=65537 n=33", "transpose_copy dtype=bf16 batch=450 m=49 n=96",
                    "transpose_copy dtype=u8 batch=133 m=127 n=125 block_m=16 block_n=16",
                    "transpose_copy dtype=u8 m=24 n=180001 block_m=256 block_n=256",
                    "transpose_copy dtype=u8 m=24 n=180001 block_m=8 block_n=4096"});
}

TEST_P(OddSides, GroupedTransposeTakesAnySides) {
  std::vector<std::string> problems;
  for (const std::string_view dtype : {"u8", "bf16", "f64"}) {
    for (const std::string_view sides : {"m=1 n=1", "m=3 n=300", "m=300 n=3", "m=127 n=129", "m=257 n=255"})
      problems.push_back(cat("grouped_transpose count=3 dtype=", dtype, ' ', sides));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// With one warp, a block reads 32 or 64 entries at a time, so these tables have several partitions, and several
/// rounds.
TEST_P(OddSides, GroupedTransposeSharesOutALongTable) {
  expect_all_match({"grouped_transpose dtype=bf16 count=65 m=40 n=24 uneven=true block_m=32 block_n=32 num_warps=1",
                    "grouped_transpose dtype=bf16 count=1501 m=9 n=35 uneven=true block_m=32 block_n=32 num_warps=1"});
}

TEST_P(OddSides, GroupedTransposeTakesRowsThatGoBackwards) {
  constexpr i64 m = 301, n = 131;
  const Array src(executor(), DType::bf16, {m, n});
  Array dst(executor(), DType::bf16, {n, m}, 2), table(executor(), DType::i64, {1, 6});
  const rt::TransposeEntry entry{
      src.view({n}, {1}, (m - 1) * n).data, dst.view({m}, {1}, (n - 1) * m).data, m, n, -n, -m};
  std::memcpy(table.bytes.data(), &entry, sizeof(entry));
  table.upload();
  engine().run({parse("grouped_transpose dtype=bf16"), {table}}, dst.launch());
  dst.download();
  for (i64 at = 0; at < m * n; ++at) ASSERT_EQ(dst.bits(m * n - 1 - at), src.bits(at % m * n + at / m)) << at;
}

/// Seventeen rows of an odd length begin at every distance from a Vector. They end just before or after the end of a
/// window's columns, or are shorter than a Vector.
TEST_P(OddSides, RowsThatAreNoWholeVectors) {
  std::vector<std::string> problems;
  for (const int n : {1, 7, 127, 129, 255, 511, 1023, 1025, 2049, 2884}) {
    for (const std::string_view op :
         {"quantize dtype=bf16 block_m=4", "quantize dtype=f32 out=i8 group=128 block_m=2", "quantize dtype=bf16",
          "quantize dtype=f16 group=2048", "rms_norm dtype=bf16 out=f32 residual=true",
          "rms_norm_quantize dtype=f16 weight=f32 normed=true group=32", "act_and_mul dtype=f32 activation=swiglu_oai",
          "act_and_mul_quantize dtype=bf16"}) {
      problems.push_back(cat(op, " m=17 n=", n));
    }
  }
  for (const std::string_view op : {"quantize format=mxfp4", "hadamard_quantize width=32 format=nvfp4",
                                    "hadamard width=128", "rms_norm_quantize width=512 residual=true"}) {
    problems.push_back(cat(op, " dtype=bf16 m=17 n=1536 layout=unaligned"));
  }
  for (const std::string_view op :
       {"quantize format=mxfp4", "hadamard_quantize width=32 format=nvfp4", "hadamard width=32",
        "rms_norm_quantize width=32 residual=true group=128 format=int4"}) {
    for (const int n : {96, 224, 480}) problems.push_back(cat(op, " dtype=bf16 m=17 layout=unaligned n=", n));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// The Vectors of `out` begin anywhere in a word of codes, at an odd code too, and anywhere in a group.
TEST_P(OddSides, DequantizeTakesAnyRowLength) {
  std::vector<std::string> problems;
  for (const int n : {2, 30, 34, 262, 514, 1030}) {
    for (const std::string_view types : {"dtype=bf16", "dtype=bf16 group=32", "dtype=f32 q=i8 group=128",
                                         "dtype=f16 format=int4 group=32", "dtype=f32 format=int4"}) {
      problems.push_back(cat("dequantize m=17 ", types, " n=", n));
      problems.push_back(cat("dequantize m=17 layout=unaligned ", types, " n=", n));
    }
  }
  problems.emplace_back("dequantize dtype=bf16 m=17 n=1001 group=32");
  problems.emplace_back("dequantize dtype=bf16 m=17 n=1040 format=nvfp4 layout=unaligned");
  expect_all_match(problems);
}

RUN_ON(OddSides, all_sites);

}  // namespace
}  // namespace test
