// The promises of the row kernels: fusing changes no bit, a row does not depend on its batch, and any view will do.
#include <rt/rtkernels.h>

#include <cmath>

#include "support/row_calls.h"

namespace test {
namespace {

constexpr DType bf16 = DType::bf16;

class Rows : public RowCalls {};

TEST_P(Rows, AFusedNormGivesTheBytesOfSeparateCalls) {
  for (const auto& [n, quantiser] : {std::pair{2880, "width=64"}, {1076, "width=4 group=128"}}) {
    const Dims shape{3, n}, groups{3, n == 2880 ? 1 : 9};
    const Array x = array(bf16, shape, 1), residual = array(bf16, shape, 2), weight = array(bf16, {n}, 3);
    const Array pre = array(DType::f32, {n}, 4);
    Array sums[] = {array(bf16, shape, 5), array(bf16, shape, 6)};
    Array normed[] = {array(bf16, shape, 7), array(bf16, shape, 8)};
    Array q[] = {array(DType::e4m3, shape, 9), array(DType::e4m3, shape, 10)};
    Array scales[] = {array(DType::f32, groups, 11), array(DType::f32, groups, 12)};
    run("rms_norm",
        {{"x", x}, {"residual", residual}, {"weight", weight}, {"residual_out", sums[0]}, {"out", normed[0]}});
    run(cat("hadamard_quantize ", quantiser), {{"x", normed[0]}, {"pre[0]", pre}, {"q", q[0]}, {"scales", scales[0]}});
    run(cat("rms_norm_quantize ", quantiser), {{"x", x},
                                               {"residual", residual},
                                               {"weight", weight},
                                               {"pre[0]", pre},
                                               {"residual_out", sums[1]},
                                               {"out", normed[1]},
                                               {"q", q[1]},
                                               {"scales", scales[1]}});
    for (Array* pair : {sums, normed, q, scales}) EXPECT_EQ(pair[0].download().bytes, pair[1].download().bytes) << n;
  }
}

TEST_P(Rows, AFusedActivationGivesTheBytesOfSeparateCalls) {
  const Dims shape{3, 1536};
  const Array gate = array(bf16, shape, 1), up = array(bf16, shape, 2), product = array(bf16, shape, 3);
  Array rotated[] = {array(bf16, shape, 4), array(bf16, shape, 5)};
  Array q[] = {array(DType::e4m3, shape, 6), array(DType::e4m3, shape, 7)};
  Array scales[] = {array(DType::f32, {3, 12}, 8), array(DType::f32, {3, 12}, 9)};
  run("act_and_mul", {{"gate", gate}, {"up", up}, {"out", product}});
  run("hadamard width=512", {{"x", product}, {"out", rotated[0]}});
  run("act_and_mul width=512", {{"gate", gate}, {"up", up}, {"out", rotated[1]}});
  run("quantize group=128", {{"x", product}, {"q", q[0]}, {"scales", scales[0]}});
  run("act_and_mul_quantize group=128", {{"gate", gate}, {"up", up}, {"q", q[1]}, {"scales", scales[1]}});
  for (Array* pair : {rotated, q, scales}) EXPECT_EQ(pair[0].download().bytes, pair[1].download().bytes);
}

/// The batches are of each class that has a kernel of its own. In f32, no rounding hides another order of the sum.
TEST_P(Rows, ARowsBytesDoNotDependOnItsBatch) {
  const i64 most = is_emulated() ? 40 : 1100, n = 2880;
  const Array x = array(DType::f32, {most, n}, 1), weight = array(DType::f32, {n}, 2);
  std::vector<u8> first_row;
  for (const i64 m : {i64{1}, i64{33}, most}) {
    Array out = array(DType::f32, {m, n}, m);
    run("rms_norm", {{"x", x.view({m, n}, {n, 1})}, {"weight", weight}, {"out", out}});
    out.download().bytes.resize(n * sizeof(float));
    if (m == 1) first_row = out.bytes;
    EXPECT_EQ(out.bytes, first_row) << m;
  }
}

/// A norm with no residual has a geometry and a default of its own once there are many rows.
TEST_P(Rows, ManyRowsOfALightNorm) {
  expect_all_match({"rms_norm_quantize dtype=bf16 m=1031 n=1152 width=128", "rms_norm dtype=f16 m=1025 n=1056 width=32",
                    "rms_norm_quantize dtype=f16 m=1027 n=1056 format=mxfp8"});
}

TEST_P(Rows, ANanStaysInItsOwnRow) {
  for (const i64 n : {64, 2048}) {  // Several short rows share a warp.
    Array x = array(bf16, {5, n}, 1);
    const Array other = array(bf16, {5, n}, 2), weight = array(bf16, {n}, 3);
    x.set(2 * n + 7, std::nan(""));
    x.upload();
    Array normed = array(bf16, {5, n}), gated = array(bf16, {5, n});
    run("rms_norm", {{"x", x}, {"weight", weight}, {"out", normed}});
    run("act_and_mul clamp=7", {{"gate", x}, {"up", other}, {"out", gated}});
    normed.download();
    gated.download();
    for (i64 at = 0; at < 5 * n; ++at) {
      ASSERT_EQ(std::isnan(normed[at]), at / n == 2) << at;
      ASSERT_EQ(std::isnan(gated[at]), at == 2 * n + 7) << at;
    }
  }
}

/// The keys of a fused QKV: [batch, tokens, heads, dim] within rows that also hold the queries and the values.
TEST_P(Rows, ASliceOfHeadsIsWorkedOnInPlace) {
  constexpr i64 dim = 128, all_heads = 14, first_head = 4;
  for (const auto& [tokens, heads] : {std::pair<i64, i64>{is_emulated() ? 70 : 3000, 3}, {1, 5}}) {
    const Dims shape{2, tokens, heads, dim}, flat{2 * tokens * heads, dim};
    const Dims strides{tokens * all_heads * dim, all_heads * dim, dim, 1};
    Array qkv = array(bf16, {2 * tokens, all_heads * dim}, 1), keys = array(bf16, flat);
    const Array weight = array(bf16, {dim}, 2), pre = array(DType::f16, {dim}, 3);
    const auto in_qkv = [&, heads = heads](i64 at) {
      return at / (heads * dim) * all_heads * dim + first_head * dim + at % (heads * dim);
    };
    for (i64 at = 0; at < keys.size(); ++at) keys.set_bits(at, qkv.bits(in_qkv(at)));
    keys.upload();
    const Tensor slice = qkv.view(shape, strides, first_head * dim);
    for (const Tensor& rows : {keys.tensor, slice}) {
      run("rms_norm", {{"x", rows}, {"weight", weight}, {"out", rows}});
      run("hadamard width=128", {{"x", rows}, {"pre[0]", pre}, {"out", rows}}, {.max_sms = 2});
    }
    keys.download();
    for (i64 at = 0; at < keys.size(); ++at) qkv.set_bits(in_qkv(at), keys.bits(at));
    const std::vector<u8> wanted = qkv.bytes;
    EXPECT_EQ(qkv.download().bytes, wanted);

    Array q[] = {array(DType::e4m3, flat, 1), array(DType::e4m3, shape, 2)};
    Array scales[] = {array(DType::f32, {flat[0], 4}, 1), array(DType::f32, {2, tokens, heads, 4}, 2)};
    run("quantize group=32", {{"x", keys}, {"q", q[0]}, {"scales", scales[0]}});
    run("quantize group=32", {{"x", slice}, {"q", q[1]}, {"scales", scales[1]}});
    for (Array* pair : {q, scales}) EXPECT_EQ(pair[0].download().bytes, pair[1].download().bytes);
  }
}

TEST_P(Rows, AVectorOfTheWidthsLengthRepeats) {
  for (const i64 width : {4, 128, 4096}) {
    const i64 n = std::max<i64>(3 * width, 1536);
    const Array x = array(bf16, {3, n}, 1), other = array(DType::f16, {n}, 2), once = array(DType::f32, {width}, 3);
    Array repeated = array(DType::f32, {n});
    for (i64 at = 0; at < n; ++at) repeated.set_bits(at, once.bits(at % width));
    repeated.upload();
    Array out[] = {array(bf16, {3, n}, 4), array(bf16, {3, n}, 5)};
    Array q[] = {array(DType::e4m3, {3, n}, 6), array(DType::e4m3, {3, n}, 7)};
    const Array scales = array(DType::f32, {3});
    for (int at = 0; const Tensor& vector : {once.tensor, repeated.tensor}) {
      run(cat("hadamard width=", width),
          {{"x", x}, {"pre[0]", other}, {"pre[1]", vector}, {"post[0]", vector}, {"out", out[at]}});
      run(cat("hadamard_quantize width=", width), {{"x", x}, {"pre[0]", vector}, {"q", q[at]}, {"scales", scales}});
      ++at;
    }
    for (Array* pair : {out, q}) EXPECT_EQ(pair[0].download().bytes, pair[1].download().bytes) << width;
  }
}

TEST_P(Rows, GateAndUpMayBeHalvesOrAlternateColumns) {
  constexpr i64 m = 3, n = 1440;
  Array halves = array(bf16, {m, 2 * n}, 1), even_gate = array(bf16, {m, 2 * n}), odd_gate = array(bf16, {m, 2 * n});
  for (i64 at = 0; at < halves.size(); ++at) {
    const i64 pair = at / (2 * n) * 2 * n + at % n * 2, is_up = at / n % 2;
    even_gate.set_bits(pair + is_up, halves.bits(at));
    odd_gate.set_bits(pair + 1 - is_up, halves.bits(at));
  }
  even_gate.upload();
  odd_gate.upload();
  const auto result = [&](const Array& both, i64 stride, i64 gate, i64 up) {
    Array out = array(bf16, {m, n}, gate + up + stride);
    run("act_and_mul activation=swiglu_oai clamp=1", {{"gate", both.view({m, n}, {2 * n, stride}, gate)},
                                                      {"up", both.view({m, n}, {2 * n, stride}, up)},
                                                      {"out", out}});
    return out.download().bytes;
  };
  EXPECT_EQ(result(even_gate, 2, 0, 1), result(halves, 1, 0, n));
  EXPECT_EQ(result(odd_gate, 2, 1, 0), result(halves, 1, 0, n));
}

TEST_P(Rows, ARowLongerThanTheChipIsReadAgain) {
  for (const char* text :
       {"rms_norm dtype=f32 m=2 n=140000 residual=true",
        "rms_norm_quantize dtype=bf16 m=1 n=140032 normed=true width=128",
        "rms_norm_quantize dtype=bf16 m=1 n=140001 residual=true group=65536",
        "rms_norm_quantize dtype=f16 m=1 n=140032 group=2048", "act_and_mul_quantize dtype=bf16 m=1 n=140032",
        "quantize dtype=bf16 m=1 n=140032 group=131072"}) {
    Placement placement(parse(text).closed());
    for (int at = 0; const Operand& operand : placement.call.options.op->operands) {
      placement.in_place[at] = operand.in_place_with >= 0 && placement.call.tensors[at].given();
      ++at;
    }
    EXPECT_TRUE(matches(placement));
  }
}

/// Types, width and config together decide which columns a lane has, and so which adds of the sum cross lanes.
TEST_P(Rows, RandomSourcesWidthsAndConfigs) {
  if (!target().is_gpu()) GTEST_SKIP() << "the CPU has one arrangement";
  Random random(target().wave_size);
  const auto type = [&] { return std::array{DType::f16, bf16, DType::f32}.at(random.between(0, 2)); };
  const auto power = [&](int least, int most) { return i64{1} << random.between(least, most); };
  std::vector<std::string> texts(is_emulated() ? 16 : 200);
  for (std::string& text : texts) {
    const bool norm = random.one_in(2), quantizes = random.one_in(2);
    const i64 width = random.one_in(3) ? 1 : power(0, 13), step = std::max<i64>(width, 16);
    text = cat(norm ? "rms_norm" : "act_and_mul", quantizes ? "_quantize" : "", " dtype=", type(), " width=", width);
    text += cat(" m=", random.between(1, 9), " n=", step * random.between(1, std::max<i64>(power(6, 14) / step, 1)));
    if (quantizes && random.one_in(2)) text += cat(" group=", power(5, 13));
    if (random.one_in(2)) text += norm ? " residual=true" : " interleaved=true";
    if (random.one_in(3)) text += cat(" pre=", type());
    text += cat(" block_m=", power(0, 3), " block_n=", power(8, 11), " num_warps=", power(0, 3));
    text += cat(" num_stages=", random.between(1, 3), " num_ctas=", power(0, 3));
  }
  // Under the cap, a team takes several rows in turn.
  expect_all_match(texts, {.max_sms = 8});
}

RUN_ON(Rows, all_sites);

class RowArguments : public testing::Test {
 protected:
  Tensor at(int slot, DType dtype, const Dims& shape) {
    return {&memory_.at(slot * 4096), dtype, shape, Device::cpu()};
  }

  testing::AssertionResult refused(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
    testing::AssertionResult result = fails_with(call, words);
    if (std::ranges::count(memory_, 1) != std::ssize(memory_)) return testing::AssertionFailure() << "it wrote";
    return result;
  }

  std::vector<u8> memory_ = std::vector<u8>(8 * 4096, 1);
  Tensor x_ = at(0, bf16, {4, 64}), other_ = at(1, bf16, {4, 64}), out_ = at(2, bf16, {4, 64});
  Tensor weight_ = at(3, bf16, {64});
};

TEST_F(RowArguments, OfTheNormAreCheckedBeforeAnythingIsWritten) {
  const auto norm = [&](const Tensor& weight, const rt::NormOptions& options) {
    return [=, this] { rt::rms_norm(x_, weight, out_, options); };
  };
  Tensor on_gpu = weight_, constant = other_;
  on_gpu.device = Device::cuda();
  constant.read_only = true;
  EXPECT_TRUE(refused(norm(at(3, bf16, {63}), {}), {"rms_norm: weight has shape [63]", "[64]"}));
  EXPECT_TRUE(refused(norm(at(3, DType::i16, {64}), {}), {"weight is i16", "f16, bf16, f32"}));
  EXPECT_TRUE(refused(norm(on_gpu, {}), {"weight is on cuda:0, but x is on cpu"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = at(1, bf16, {3, 64})}), {"residual has shape [3, 64]", "[4, 64]"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = at(1, DType::f32, {4, 64})}), {"residual is f32", "bf16"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = out_}), {"residual overlaps out"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = x_}), {"residual overlaps x"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = constant}), {"residual", "const pointer"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual = other_, .residual_out = x_}), {"residual_out overlaps x"}));
  EXPECT_TRUE(refused(norm(weight_, {.residual_out = other_}), {"residual_out is given, but no residual"}));
  EXPECT_TRUE(refused(norm(weight_, {.eps = -1}), {"eps is -1"}));
  EXPECT_TRUE(refused(norm(weight_, {.width = 4, .pre = at(4, bf16, {8})}), {"pre[0] has shape [8]", "[64]", "[4]"}));
}

TEST_F(RowArguments, OfTheActivationAreCheckedBeforeAnythingIsWritten) {
  const auto gated = [&](const Tensor& up, const rt::ActAndMulOptions& options) {
    return [=, this] { rt::act_and_mul(x_, up, out_, options); };
  };
  Tensor on_gpu = other_;
  on_gpu.device = Device::hip();
  EXPECT_TRUE(refused(gated(at(1, bf16, {4, 32}), {}), {"act_and_mul: up has shape [4, 32]", "[4, 64], as gate is"}));
  EXPECT_TRUE(refused(gated(at(1, DType::f16, {4, 64}), {}), {"up is f16", "bf16"}));
  EXPECT_TRUE(refused(gated(on_gpu, {}), {"up is on hip:0"}));
  EXPECT_TRUE(refused(gated({}, {}), {"up is missing"}));
  EXPECT_TRUE(refused(gated(out_, {}), {"out overlaps up"}));
  EXPECT_TRUE(refused(gated(other_, {.activation = static_cast<rt::Activation>(7)}), {"activation is 7", "gelu_tanh"}));
  EXPECT_TRUE(refused(gated(other_, {.clamp = -7}), {"clamp is -7"}));
  EXPECT_TRUE(
      refused([] { rt::Problem::parse("act_and_mul dtype=f16 activation=gelu_new"); }, {"gelu_new", "gelu_tanh"}));
}

TEST_F(RowArguments, LeadingAxesMustMergeIntoTwo) {
  const Tensor x{memory_.data(), bf16, {2, 2, 2, 8}, {96, 40, 16, 1}, Device::cpu()};
  EXPECT_TRUE(refused([&] { rt::hadamard(x, at(2, bf16, x.shape), {.width = 8}); },
                      {"should merge into two", "x has strides [96, 40, 16, 1]"}));
  EXPECT_TRUE(
      refused([&] { rt::hadamard(at(2, bf16, x.shape), x, {.width = 8}); }, {"out has strides [96, 40, 16, 1]"}));
  EXPECT_TRUE(refused(
      [&] {
        rt::quantize(at(0, bf16, {2, 3, 40}), at(2, DType::e4m3, {2, 3, 40}), at(3, DType::f32, {6, 2}), {.group = 32});
      },
      {"scales has shape [6, 2]", "[2, 3, 2]"}));
}

TEST_F(RowArguments, TheResidualTakesTheSumUnlessThereIsAnotherPlace) {
  std::array<float, 2> x{3, -1}, residual{0, 5}, sum{}, weight{1, 2}, out{};
  const auto row = [](auto& values) { return Tensor{values.data(), DType::f32, {2}, Device::cpu()}; };
  rt::rms_norm(row(x), row(weight), row(out),
               {.eps = 3.5, .residual = row(std::as_const(residual)), .residual_out = row(sum)});
  EXPECT_EQ(residual, (std::array<float, 2>{0, 5}));
  rt::rms_norm(row(x), row(weight), row(out), {.eps = 3.5, .residual = row(residual)});
  EXPECT_EQ(residual, (std::array<float, 2>{3, 4}));
  EXPECT_EQ(sum, residual);
  EXPECT_EQ(out, (std::array<float, 2>{0.75, 2}));  // The mean square is 12.5, so r is 1 / 4.
}

TEST_F(RowArguments, ARowOfNoColumnsHasTheScaleOfARowOfZeros) {
  std::array<float, 2> scales{};
  rt::quantize({nullptr, bf16, {2, 0}, Device::cpu()}, {nullptr, DType::e4m3, {2, 0}, Device::cpu()},
               {scales.data(), DType::f32, {2}, Device::cpu()});
  EXPECT_EQ(scales, (std::array{1 / 448.0F, 1 / 448.0F}));
}

}  // namespace
}  // namespace test
