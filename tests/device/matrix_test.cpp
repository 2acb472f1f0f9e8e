// Rotations whose width is K times a power of two: the matrices, and the kernels that mix with them.
#include <rt/rtkernels.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "backends/cuda/compiler.h"
#include "backends/hip/compiler.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "support/child.h"
#include "support/row_calls.h"

namespace test {
namespace {

using rt::HadamardMatrix;
using Signs = std::vector<std::vector<int>>;

/// Another matrix of the same order, as a checkpoint might have.
HadamardMatrix shuffled_and_negated(HadamardMatrix matrix) {
  Signs rows = matrix.signs();
  Random random(rows.size());
  for (i64 row = 0; row < std::ssize(rows); ++row) {
    std::swap(rows[row], rows[random.between(row, std::ssize(rows) - 1)]);
    if (row == 0 || random.one_in(2)) std::ranges::transform(rows[row], rows[row].begin(), std::negate{});
  }
  return HadamardMatrix(rows);
}

int sylvester_sign(u64 row, u64 column) { return std::popcount(row & column) % 2 != 0 ? -1 : 1; }

HadamardMatrix sylvester(int order) {
  Signs rows(order, std::vector<int>(order));
  for (int at = 0; at < order * order; ++at) rows[at / order][at % order] = sylvester_sign(at / order, at % order);
  return HadamardMatrix(rows);
}

class Mixing : public RowCalls {
 protected:
  /// Compares 64 outputs with their rows of the Kronecker product, and all with the input once the transpose has acted.
  void expect_kronecker_product(i64 width, HadamardMatrix matrix) {
    const Array x = array(DType::f32, {width});
    Array out = array(DType::f32, {width}, 2), back = array(DType::f32, {width}, 3);
    run(cat("hadamard width=", width, " matrix=", matrix.name()), {{"x", x}, {"out", out}});
    run(cat("hadamard width=", width, " matrix=", matrix.transposed().name()), {{"x", out}, {"out", back}});
    out.download();
    back.download();
    double largest = 0;
    for (i64 at = 0; at < width; ++at) largest = std::max(largest, std::abs(x[at]));
    for (i64 at = 0; at < width; ++at) ASSERT_NEAR(back[at], x[at], 1e-5 * largest) << width;

    const Signs signs = matrix.signs();
    const i64 p = width / matrix.order();
    Random random(width);
    for (int sample = 0; sample < 64; ++sample) {
      const i64 row = random.between(0, width - 1);
      double sum = 0;
      for (i64 at = 0; at < width; ++at) sum += signs[row / p][at / p] * sylvester_sign(row % p, at % p) * x[at];
      ASSERT_NEAR(out[row], sum / std::sqrt(width), 1e-5 * largest) << width;
    }
  }
};

TEST_P(Mixing, IsTheKroneckerProductWhichTheTransposeUndoes) {
  for (const i64 width : {12, 576, 2880, 3584, 5120, 14336, 18944, 28672}) {
    if (is_emulated() && width > 576) continue;  // The other tests compare the emulator with the reference.
    expect_kronecker_product(width, HadamardMatrix::for_width(width));
  }
  expect_kronecker_product(640, shuffled_and_negated(HadamardMatrix::for_width(640)));
}

TEST_P(Mixing, GivesTheReferencesBytesAtTheWidthsOfModels) {
  expect_all_match({"hadamard dtype=bf16 m=3 n=3072 width=3072", "hadamard dtype=f16 m=40 n=5120 width=5120",
                    "hadamard dtype=bf16 m=2 n=2880 width=2880", "hadamard dtype=f32 m=1 n=28672 width=28672",
                    "hadamard dtype=bf16 m=1 n=18944 width=18944 pre=f32 post=bf16",
                    "act_and_mul_quantize dtype=bf16 m=2 n=14336 width=14336 out=i8",
                    "rms_norm_quantize dtype=bf16 m=2 n=3584 width=3584 residual=true format=nvfp4"});
}

TEST_P(Mixing, ARowsBytesDoNotDependOnItsBatch) {
  const i64 most = is_emulated() ? 40 : 1100, n = 1536;
  const Array x = array(DType::f32, {most, n});
  std::vector<u8> first_row;
  for (const i64 m : {i64{1}, most}) {
    Array out = array(DType::f32, {m, n}, m);
    run("hadamard width=1536", {{"x", x.view({m, n}, {n, 1})}, {"out", out}});
    out.download().bytes.resize(n * sizeof(float));
    if (m == 1) first_row = out.bytes;
    EXPECT_EQ(out.bytes, first_row) << m;
  }
}

TEST_P(Mixing, TakesTheSmallestAndLargestMatrices) {
  const auto rotate = [](i64 width, std::string_view matrix) {
    return cat("hadamard dtype=f32 m=3 n=", 2 * width, " width=", width, " matrix=", matrix);
  };
  expect_all_match({rotate(1, "1:8"), rotate(64, "1:8"), rotate(2, "2:40"), rotate(4096, "2:40"),
                    rotate(512, shuffled_and_negated(sylvester(256)).name())});
}

/// The width and the config decide whether lanes, a block or a loop does the work, and in how many slices and trips.
TEST_P(Mixing, RandomSourcesSinksAndConfigs) {
  Random random(target().wave_size);
  const auto one_of = [&](const auto& choices) { return choices[random.between(0, std::ssize(choices) - 1)]; };
  const auto power = [&](int least, int most) { return i64{1} << random.between(least, most); };
  std::vector<std::string> texts(is_emulated() || !target().is_gpu() ? 12 : 64);
  for (std::string& text : texts) {
    const i64 order = one_of(std::array{12, 12, 20, 28, 36, 68});
    const i64 width = order * power(0, order > 28 ? 6 : 9), step = std::lcm<i64>(width, 32);
    const std::string source = one_of(std::array{"hadamard", "rms_norm", "act_and_mul"});
    const std::string sink = one_of(std::array{"", "", "_quantize", "_quantize out=i8 group=32",
                                               "_quantize format=mxfp4", "_quantize format=nvfp4"});
    text = cat(source, sink, " dtype=", one_of(std::array{"f16", "bf16", "f32"}), " width=", width);
    text += cat(" m=", random.between(1, 5), " n=", step * random.between(1, std::max<i64>(power(8, 14) / step, 1)));
    if (random.one_in(3)) text += cat(" matrix=", shuffled_and_negated(HadamardMatrix::for_width(width)).name());
    if (random.one_in(3)) text += " pre=f32";
    if (random.one_in(5)) text += " layout=strided";
    text += cat(" block_m=", power(0, 3), " block_n=", power(8, 11), " num_warps=", power(0, 3));
    text += cat(" num_stages=", random.between(1, 3));
  }
  expect_all_match(texts, {.max_sms = 2});
}

/// With 64 KB, the first takes two trips, whose columns are in different lanes. The second has no room for its wish.
TEST_P(Mixing, WorksWhereSharedMemoryIsShort) {
  expect_all_match({"hadamard dtype=bf16 m=1 n=28672 width=28672 layout=strided",
                    "hadamard_quantize dtype=bf16 m=2 n=800 width=200 group=32 block_n=4096"});
}

/// With 64 KB, the first two have twice the usual slices, and the second has more of them than its row needs warps.
/// AMD's GPUs loop over the third, though a block could hold it. The last has four slices in place of one.
TEST_P(Mixing, WorksWhereRegistersAreShort) {
  expect_all_match({"hadamard dtype=bf16 m=1 n=13824 width=13824",
                    "hadamard_quantize dtype=bf16 m=1025 n=1600 width=160",
                    "hadamard_quantize dtype=bf16 m=2 n=7168 width=448 layout=unaligned",
                    "hadamard_quantize dtype=bf16 m=1 n=28672 width=28672 block_n=2048"});
}

TEST_P(Mixing, ARowLongerThanTheChipIsReadAgain) {
  expect_all_match({"rms_norm_quantize dtype=bf16 m=1 n=138240 width=1536 residual=true",
                    "hadamard_quantize dtype=bf16 m=1 n=138240 width=576 out=i8"});
}

RUN_ON(Mixing, all_sites);

TEST(Matrix, TheDefaultIsTheLeastThatPaleyGives) {
  for (const auto& [width, order] :
       {std::pair{4096, 1}, {12, 12}, {3072, 12}, {5120, 20}, {14336, 28}, {576, 36}, {13312, 104}, {18944, 148}})
    EXPECT_EQ(HadamardMatrix::for_width(width).order(), order) << width;
}

/// Weights are baked with these, so they can never change. The squares modulo 11 are 1, 3, 4, 5 and 9.
TEST(Matrix, TheDefaultsKeepTheirSigns) {
  const Signs twelve = HadamardMatrix::for_width(12).signs();
  EXPECT_EQ(twelve[0], (std::vector{1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1}));
  EXPECT_EQ(twelve[1], (std::vector{1, 1, -1, 1, -1, -1, -1, 1, 1, 1, -1, 1}));
  const HadamardMatrix second_kind = HadamardMatrix::for_width(28);
  EXPECT_EQ(second_kind, second_kind.transposed());
  EXPECT_EQ(second_kind.name().substr(0, 24), "28:4000000d555555130ff0c");
}

TEST(Matrix, EqualSignsAreOneMatrixHoweverTheyAreGiven) {
  const HadamardMatrix matrix{{1, 1}, {-1, 1}};
  std::array<float, 4> by_columns{1, -1, 1, 1};
  EXPECT_EQ(HadamardMatrix(Tensor(by_columns.data(), DType::f32, {2, 2}, {1, 2}, Device::cpu())), matrix);
  EXPECT_EQ(matrix.name(), "2:08");
  EXPECT_EQ(HadamardMatrix::parse("2:08"), matrix);
  EXPECT_EQ(matrix.transposed().signs(), (Signs{{1, -1}, {1, 1}}));
  const std::string plain = "hadamard dtype=f32 width=24";
  EXPECT_EQ(rt::Problem::parse(cat(plain, " matrix=", HadamardMatrix::for_width(24).name())).text(),
            rt::Problem::parse(plain).text());
}

TEST(Matrix, AFaultyOneIsRefusedWithThePlaceOfTheFault) {
  const auto refused = [](const Signs& signs, std::initializer_list<std::string_view> words) {
    return fails_with([&] { static_cast<void>(HadamardMatrix(signs)); }, words);
  };
  EXPECT_TRUE(refused({{1, 1}, {1}}, {"not square", "row 1 has 1 entries"}));
  EXPECT_TRUE(refused({{1, 1}, {0, 2}}, {"has 0 in row 1, column 0"}));
  std::array<double, 1> nearly{1.0000000001};
  EXPECT_TRUE(
      fails_with([&] { static_cast<void>(HadamardMatrix(Tensor(nearly.data(), DType::f64, {1, 1}, Device::cpu()))); },
                 {"has 1.0000000001 in row 0"}));
  EXPECT_TRUE(refused(Signs(260, std::vector(260, 1)), {"260 rows", "from 1 to 256"}));
  Signs signs = HadamardMatrix::for_width(12).signs();
  signs[7] = signs[3];
  EXPECT_TRUE(refused(signs, {"not orthogonal", "rows 3 and 7 is 12"}));
  EXPECT_TRUE(fails_with([] { HadamardMatrix::parse("4:056"); }, {"4 hexadecimal digits"}));
  EXPECT_TRUE(fails_with([] { HadamardMatrix::parse("4:0000"); }, {"not orthogonal"}));
}

TEST(Matrix, AWidthThatNoneFitsIsRefusedWithTheNearestThatOneDoes) {
  const auto refused = [](const std::string& options, std::initializer_list<std::string_view> words) {
    return fails_with([&] { rt::Problem::parse("hadamard dtype=f32 " + options); }, words);
  };
  EXPECT_TRUE(refused("width=11008", {"no default matrix", "a matrix of 172 rows", "default is 10752"}));
  EXPECT_TRUE(refused("width=3073", {"no matrix of up to 256 rows fits", "default is 3072"}));
  EXPECT_TRUE(refused("width=49152", {"from 1 to 32768", "nearest is 32768"}));
  EXPECT_TRUE(refused("width=40 matrix=4:0563", {"the matrix has 4 rows", "nearest is 32"}));
}

TEST(Matrix, GroupsThatSeldomLineUpWithItAreRefused) {
  const std::string text = "hadamard_quantize dtype=f32 width=2880 group=256 pow2=true";
  EXPECT_NO_THROW(rt::Problem::parse(text));
  EXPECT_TRUE(fails_with([&] { rt::Problem::parse(text + " scale_layout=packed"); },
                         {"group=256 contradicts width=2880", "scale_layout", "every 46080 columns"}));
}

TEST(Matrix, TwoOfOneOrderNeverShareAKernel) {
  const HadamardMatrix usual = HadamardMatrix::for_width(96);
  for (const Target& target : {cuda_target("sm_90a"), hip_target("gfx942")}) {
    std::set<std::string> sources;
    for (const HadamardMatrix matrix : {usual, usual.transposed(), shuffled_and_negated(usual)}) {
      const Problem problem = parse(cat("hadamard dtype=bf16 m=8 n=96 width=96 matrix=", matrix.name())).closed();
      sources.insert(instantiate({problem.op, problem.op->classify(problem, target), {}}, target).source);
    }
    EXPECT_EQ(sources.size(), 3);
  }
}

/// A process numbers matrices in the order in which it meets them, so no number may reach a file.
TEST(Matrix, AnotherProcessFindsItsKernelsAndTuningRecord) {
  const TemporaryFolder scratch;
  const auto problem = [](std::string_view matrix) {
    return cat("hadamard dtype=f32 m=4 n=64 width=16 matrix=", matrix);
  };
  const auto rtk = [&](const char* command, const std::string& manifest) {
    write(scratch / "manifest", manifest);
    return run_rtk({command, scratch / "manifest", "--device", "cpu", "--json"},
                   {{"RTK_CACHE_DIR", scratch / "cache"}, {"RTK_TUNING_FILE", scratch / "tuning.json"}});
  };
  EXPECT_PRED2(has, rtk("warm", problem("4:1247")).out, "\"compiled\": 1");
  const Outcome both = rtk("warm", problem("4:8421") + '\n' + problem("4:1247"));
  EXPECT_TRUE(has(both.out, "\"compiled\": 1") && has(both.out, "\"cached\": 1")) << both;

  EXPECT_EQ(rtk("tune", problem("4:1247")).status, 0);
  for (const auto& [matrix, origin] : {std::pair{"4:1247", "exact"}, {"4:8421", "default"}}) {
    const Outcome outcome =
        run_rtk({"explain", problem(matrix), "--device", "cpu", "--json"},
                {{"RTK_CACHE_DIR", scratch / "cache"}, {"RTK_TUNING_FILE", scratch / "tuning.json"}});
    EXPECT_PRED2(has, outcome.out, cat("\"origin\": \"", origin));
  }
}

}  // namespace
}  // namespace test
