// The rotations and quantisers, on the values and sizes that break such kernels, and against plain linear algebra.
#include <rt/rtkernels.h>

#include <cmath>
#include <cstring>
#include <map>

#include "ops/ops.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

struct HadamardArguments {
  i64 width = 1;
  float scale = 0;
  i64 group = 0;
  float amax_floor = 0;
  bool pow2 = false;
};

class Numbers : public OnSite {
 protected:
  void run(const Op& op, const HadamardArguments& arguments, std::initializer_list<Tensor> tensors,
           const Launch& launch) {
    Call call{op.defaults()};
    const std::map<std::string_view, i64> options{{"width", arguments.width},
                                                  {"scale", as_field(arguments.scale)},
                                                  {"group", arguments.group},
                                                  {"amax_floor", as_field(arguments.amax_floor)},
                                                  {"pow2", arguments.pow2}};
    const Tensor* tensor = tensors.begin();
    for (const Parameter& parameter : op.parameters()) {
      if (parameter.is_operand() && tensor != tensors.end()) call.tensors[parameter.position] = *tensor++;
      if (options.contains(parameter.name)) call.options[parameter.position] = options.at(parameter.name);
    }
    engine().run(call, launch);
  }
};

TEST_P(Numbers, EveryWidthEqualsTheReference) {
  std::vector<std::string> texts;
  for (i64 width = 1; width <= 32768; width *= 2) {
    const std::string sizes = cat(" m=3 n=", width < 4096 ? 3 * std::max<i64>(width, 32) : width, " width=", width);
    texts.push_back(cat("hadamard dtype=bf16 post=f16", sizes));
    if (ceil_log2(width) % 2 == 1) texts.push_back(cat("hadamard_quantize dtype=f16 pre=f32", sizes));
    if (ceil_log2(width) % 3 == 0)
      texts.push_back(cat("hadamard dtype=f32 pre=bf16,bf16", sizes, width > 64 ? " layout=unaligned" : ""));
    if (width > 1024 && target().is_gpu()) texts.push_back(cat("hadamard dtype=f32", sizes));
  }
  for (const i64 group : {32, 256, 2048, 8192, 65536}) {
    for (const i64 width : {16, 4096})
      texts.push_back(
          cat("hadamard_quantize dtype=bf16 m=2 n=", 2 * std::max(group, width), " width=", width, " group=", group));
  }
  expect_all_match(texts);
}

/// Types, width and config together decide which columns a lane has, and no list of samples has every combination.
TEST_P(Numbers, RandomTypesWidthsAndConfigs) {
  if (!target().is_gpu()) GTEST_SKIP() << "the CPU has one arrangement";
  Random random(target().wave_size);
  const auto type = [&] { return std::array{DType::f16, DType::bf16, DType::f32}.at(random.between(0, 2)); };
  const auto power = [&](int least, int most) { return i64{1} << random.between(least, most); };
  std::vector<std::string> texts(is_emulated() ? 10 : 300);
  for (std::string& text : texts) {
    const i64 width = power(0, 14), group = random.one_in(2) ? 0 : power(5, 13);
    const i64 step = std::max(width, group);
    text = random.one_in(2) ? cat("hadamard_quantize group=", group) : cat("hadamard out=", type(), " post=", type());
    text += cat(" dtype=", type(), " width=", width, " m=", random.between(1, 9));
    text += cat(" n=", step * random.between(1, std::max<i64>(16384 / step, 1)));
    if (random.one_in(2)) text += cat(" pre=", type());
    if (random.one_in(3)) continue;
    text += cat(" block_m=", power(0, 3), " block_n=", power(8, 11), " num_warps=", power(0, 3));
    text += cat(" num_stages=", random.between(1, 4), " num_ctas=", power(0, 3));
  }
  expect_all_match(texts);
}

TEST_P(Numbers, OneBlockMayTakeSeveralWideTransformsInTurn) {
  const Problem problem = parse("hadamard_quantize dtype=bf16 m=5 n=16384 width=4096 pre=f32,f16 group=128").closed();
  EXPECT_TRUE(matches(Placement(problem), {.max_sms = 1}));
}

TEST_P(Numbers, RowsThatEndInAPartOfAWarpOrOutgrowTheChip) {
  std::vector<std::string> texts{"quantize dtype=f16 m=2 n=50257",
                                 "hadamard_quantize dtype=bf16 m=1 n=1048576 width=128"};
  for (const i64 n : {2880, 7168, 8704, 17408, 53248}) {
    for (const i64 m : {2, is_emulated() ? 33 : 1500}) {
      if (m * n < (is_emulated() ? 300'000 : 12'000'000))
        texts.push_back(cat("hadamard_quantize dtype=bf16 width=64 pre=f32,f16 m=", m, " n=", n));
    }
  }
  expect_all_match(texts);
}

TEST_P(Numbers, TheTransformIsAProductWithTheSylvesterMatrixAndItsOwnInverse) {
  for (const i64 width : {2, 128, 2048}) {
    const Array x(executor(), DType::f32, {2, 2048});
    Array y(executor(), DType::f32, {2, 2048}, 2);
    run(hadamard_op(), {width}, {x, y}, y.launch());
    y.download();
    for (i64 at = 0; at < x.size(); at += 7) {
      double sum = 0;
      for (i64 k = 0; k < width; ++k)
        sum += (std::popcount(static_cast<u64>(at & k)) % 2 == 0 ? 1 : -1) * x[at / width * width + k];
      ASSERT_NEAR(y[at], sum / std::sqrt(width), 2e-6) << "width " << width;
    }
    run(hadamard_op(), {width}, {y, y}, y.launch());
    y.download();
    for (i64 at = 0; at < x.size(); ++at) ASSERT_NEAR(y[at], x[at], 2e-6) << "width " << width;
  }
}

TEST_P(Numbers, ARowsBytesDoNotDependOnTheBatch) {
  constexpr i64 m = 40, n = 5120;
  const Array x(executor(), DType::bf16, {m, n});
  Array q(executor(), DType::e4m3, {m + 1, n}), scales(executor(), DType::f32, {m + 1});
  run(hadamard_quantize_op(), {128}, {x, q.view({m, n}, {n, 1}), scales.view({m}, {1})}, q.launch());
  run(hadamard_quantize_op(), {128},
      {x.view({1, n}, {n, 1}, 7 * n), q.view({1, n}, {n, 1}, m * n), scales.view({1}, {1}, m)}, q.launch());
  q.download();
  EXPECT_EQ(std::memcmp(&q.bytes[7 * n], &q.bytes[m * n], n), 0);
  scales.download();
  EXPECT_EQ(scales.bits(7), scales.bits(m));
}

TEST_P(Numbers, ZeroTinyAndHugeRowsStayFiniteAndANanTouchesNoOtherRow) {
  constexpr i64 n = 256;
  const double magnitudes[] = {0, 1e-40, 1e-37, 1e36, 1, 1, 1};
  Array x(executor(), DType::bf16, {7, n});
  for (i64 at = 0; at < x.size(); ++at) x.set(at, x[at] * magnitudes[at / n]);
  x.set(4 * n + 3, NAN);
  x.set(5 * n + 200, -INFINITY);
  x.upload();
  for (const DType dtype : {DType::e4m3, DType::e5m2fnuz}) {
    for (const bool pow2 : {false, true}) {
      Array q(executor(), dtype, {7, n}), scales(executor(), DType::f32, {7});
      run(hadamard_quantize_op(), {.width = 128, .pow2 = pow2}, {x, q, scales}, q.launch());
      q.download();
      scales.download();
      for (i64 at = 0; at < q.size(); ++at) {
        const i64 row = at / n, half = at % n / 128;
        const bool spoilt = (row == 4 && half == 0) || (row == 5 && half == 1);
        ASSERT_TRUE(spoilt ? q.bits(at) == (dtype == DType::e4m3 ? 0x7f : 0x80) : std::isfinite(q[at])) << at;
        ASSERT_TRUE(row == 5 ? std::isinf(scales[row]) && (spoilt || q[at] == 0) : std::isnormal(scales[row])) << at;
      }
    }
  }
}

TEST_P(Numbers, All65536PatternsConvertAsTheReferenceDoes) {
  const Trial::Edit every_pattern = [](const Call& on_host) {
    for (i64 at = 0; at < 65536; ++at) store_bits(on_host.tensors[0], at, at);
    store_number(on_host.tensors[3], 0, 1);
  };
  for (const std::string_view in : {"bf16", "f16"}) {
    for (const std::string_view out : {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"}) {
      const Placement placement(parse(cat("transpose_quantize m=256 n=256 dtype=", in, " out=", out)).closed());
      EXPECT_TRUE(matches(placement, {}, Fill::ordinary, every_pattern));
    }
  }
}

RUN_ON(Numbers, all_sites);

/// Known codes, so that the reference is not checked only against kernels that were checked against it.
TEST(Formats, MatchTheirPublishedTables) {
  const auto code = [](DType dtype, double value) { return FloatFormat::of(dtype)->encode(value); };
  EXPECT_EQ(code(DType::e4m3, 448), 0x7eU);
  EXPECT_EQ(code(DType::e4m3, -INFINITY), 0xfeU);
  EXPECT_EQ(code(DType::e4m3, 0x1p-9), 0x01U);
  EXPECT_EQ(code(DType::e4m3, 17), 0x58U);  // A tie, to even.
  EXPECT_EQ(code(DType::e5m2, 1e9), 0x7bU);
  EXPECT_EQ(code(DType::e4m3fnuz, 240), 0x7fU);
  EXPECT_EQ(code(DType::e4m3fnuz, -1e-9), 0x00U);
  EXPECT_EQ(code(DType::e5m2fnuz, NAN), 0x80U);
  EXPECT_EQ(code(DType::f16, 65520), 0x7c00U);
  EXPECT_EQ(code(DType::bf16, -1.5), 0xbfc0U);
}

}  // namespace
}  // namespace test
