// The bytes of each format, against values worked out by hand or by search, which share nothing with the reference.
#include <rt/rtkernels.h>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "support/row_calls.h"

namespace test {
namespace {

constexpr DType f32 = DType::f32;
constexpr i64 patterns = 1 << 16;

/// A format whose scale is pinned to 1, so that its codes are those of the values themselves.
struct Unscaled {
  std::string options;
  DType q;
  DType scales;
  i64 group;
  int bits;
};

const Unscaled unscaled[] = {
    {"group=32 amax_floor=127 amax_ceiling=127", DType::i8, f32, 32, 8},
    {"format=int4 group=32 amax_floor=7 amax_ceiling=7", DType::u8, f32, 32, 4},
    {"format=mxfp8 amax_floor=448 amax_ceiling=448", DType::e4m3, DType::e8m0, 32, 8},
    {"format=mxfp8 amax_floor=57344 amax_ceiling=57344", DType::e5m2, DType::e8m0, 32, 8},
    {"format=mxfp4 amax_floor=6 amax_ceiling=6", DType::e2m1x2, DType::e8m0, 32, 4},
    {"format=nvfp4 amax_floor=6 amax_ceiling=6", DType::e2m1x2, DType::e4m3, 16, 4},
};

/// Of the codes from 0 up.
std::vector<double> magnitudes_of(DType q) {
  if (q == DType::e2m1x2) return {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::vector<double> magnitudes;
  const FloatFormat* const fp8 = FloatFormat::of(q);
  for (u64 code = 0; code < (q == DType::u8 ? 8 : 128); ++code) {
    const double value = fp8 != nullptr ? fp8->decode(code) : static_cast<double>(code);
    if (std::isfinite(value)) magnitudes.push_back(value);
  }
  return magnitudes;
}

bool is_integer(DType q) { return q == DType::i8 || q == DType::u8; }

/// The nearest, or of two the even one.
u64 nearest_code(double value, const Unscaled& format, const std::vector<double>& magnitudes) {
  const double wanted = std::min(std::fabs(value), magnitudes.back());
  u64 code = std::ranges::lower_bound(magnitudes, wanted) - magnitudes.begin();
  if (code > 0) {
    const double below = wanted - magnitudes[code - 1], above = magnitudes[code] - wanted;
    if (below < above || (below == above && code % 2 == 1)) --code;
  }
  if (!std::signbit(value)) return code;
  return is_integer(format.q) ? -code % (1U << format.bits) : code + (1U << (format.bits - 1));
}

u64 code_at(const Array& q, int bits, i64 at) { return bits == 8 ? q.bits(at) : q.bits(at / 2) >> at % 2 * 4 & 15; }

class Quantized : public RowCalls {
 protected:
  Array filled(DType dtype, const Dims& shape, const std::vector<double>& values) const {
    Array made = array(dtype, shape);
    for (i64 at = 0; at < made.size(); ++at) made.set(at, values[at % std::ssize(values)]);
    made.upload();
    return made;
  }

  Array poisoned(DType dtype, const Dims& shape) const {
    Array made = array(dtype, shape);
    std::ranges::fill(made.bytes, 0xab);
    made.upload();
    return made;
  }

  void expect_nearest_codes(const Array& x, const Unscaled& format) {
    const i64 n = x.size();
    Array q = array(format.q, {n * format.bits / 8}), scales = array(format.scales, {n / format.group});
    run("quantize " + format.options, {{"x", x}, {"q", q}, {"scales", scales}});
    q.download();
    const std::vector<double> magnitudes = magnitudes_of(format.q);
    for (i64 at = 0; at < n; ++at) {
      const u64 wanted = std::isfinite(x[at])                   ? nearest_code(x[at], format, magnitudes)
                         : FloatFormat::of(format.q) == nullptr ? 0
                         : std::isnan(x[at])                    ? 0x7f
                                                                : nearest_code(x[at], format, magnitudes);
      ASSERT_EQ(code_at(q, format.bits, at), wanted) << cat(format.options, ", ", x.tensor.dtype, ": ") << x[at];
    }
  }

  /// The scale's byte for a group whose largest magnitude is each of `largest`.
  std::vector<u8> scale_bytes(const std::string& options, DType q, const std::vector<double>& largest) {
    const i64 m = std::ssize(largest), n = options.find("nvfp4") != std::string::npos ? 16 : 32;
    Array x = filled(f32, {m, n}, {0});
    for (i64 row = 0; row < m; ++row) x.set(row * n + row % n, -largest[row]);
    x.upload();
    Array scales = array(DType::u8, {m, 1});
    run("quantize " + options, {{"x", x}, {"q", array(q, {m, q == DType::e2m1x2 ? n / 2 : n})}, {"scales", scales}});
    return scales.download().bytes;
  }
};

/// The patterns that are not finite fill whole groups.
TEST_P(Quantized, EveryHalfPrecisionPatternGetsTheNearestCode) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    Array x = array(dtype, {patterns});
    for (i64 at = 0; at < patterns; ++at) x.set_bits(at, at);
    x.upload();
    for (const Unscaled& format : unscaled) expect_nearest_codes(x, format);
  }
}

TEST_P(Quantized, SoDoTiesAndTheF32sBesideThem) {
  for (const Unscaled& format : unscaled) {
    const std::vector<double> magnitudes = magnitudes_of(format.q);
    std::vector<double> values;
    for (std::size_t code = 1; code < magnitudes.size(); ++code) {
      const auto tie = static_cast<float>((magnitudes[code - 1] + magnitudes[code]) / 2);
      for (const float value : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, INFINITY)})
        values.insert(values.end(), {value, -value});
    }
    expect_nearest_codes(filled(f32, {1024}, values), format);
  }
}

TEST_P(Quantized, AStaticI8SaturatesBothWaysAndShowsANan) {
  const Array x = filled(f32, {8}, {0.25, 0.75, -1.25, 63.75, -1e30, INFINITY, NAN, -0.0});
  Array q = array(DType::i8, {8});
  run("quantize", {{"x", x}, {"q", q}, {"inv_scale", filled(f32, {1}, {2})}});
  EXPECT_EQ(q.download().bytes, (std::vector<u8>{0, 2, 0xfe, 127, 0x81, 127, 0x80, 0}));
}

TEST_P(Quantized, EachMxRuleRoundsItsExponentAsDefined) {
  // e2m1 reaches 6, which is 1.5 * 2^2. Its precision rounds 7 up to 8.
  const double above_six = std::nextafter(6.0F, 7.0F), under_seven = std::nextafter(7.0F, 6.0F);
  const std::vector<double> largest{4, 6, above_six, under_seven, 7, 8, 0, 0x1p-149, 0x1p-124, FLT_MAX, INFINITY, NAN};
  const auto bytes = [&](const char* rule) {
    return scale_bytes(cat("format=mxfp4 scale_rounding=", rule), DType::e2m1x2, largest);
  };
  EXPECT_EQ(bytes("up"), (std::vector<u8>{127, 127, 128, 128, 128, 128, 0, 0, 1, 253, 255, 255}));
  EXPECT_EQ(bytes("down"), (std::vector<u8>{127, 127, 127, 127, 127, 128, 0, 0, 1, 252, 255, 255}));
  EXPECT_EQ(bytes("even"), (std::vector<u8>{127, 127, 127, 127, 128, 128, 0, 0, 1, 253, 255, 255}));

  // An fp8 element holds its own NaN, so that does not reach the scale.
  EXPECT_EQ(scale_bytes("format=mxfp8", DType::e4m3, {448, 449, INFINITY, NAN}), (std::vector<u8>{127, 128, 255, 0}));
  EXPECT_EQ(scale_bytes("format=mxfp8 scale_rounding=even", DType::e4m3, {495, 496}), (std::vector<u8>{127, 128}));
}

TEST_P(Quantized, AnNvfp4ScaleIsASaturatingE4m3) {
  EXPECT_EQ(scale_bytes("format=nvfp4", DType::e2m1x2, {6, 12, 1e30, 0, 1e-3, 6 * 0x1p-9, INFINITY, NAN}),
            (std::vector<u8>{0x38, 0x40, 0x7e, 0, 0, 1, 0x7f, 0x7f}));
}

TEST_P(Quantized, TheFormulaDecidesATie) {
  // 39 / (52 / 448) is 336, halfway between two e4m3s, until one rounding or another moves it.
  const Array x = filled(DType::bf16, {1, 2}, {39, 52});
  Array q = array(DType::e4m3, {1, 2}), scales = array(f32, {1});
  for (const auto& [formula, first] : {std::pair{"divide", 320}, {"ratio", 352}}) {
    run(cat("quantize formula=", formula), {{"x", x}, {"q", q}, {"scales", scales}});
    EXPECT_EQ(q.download()[0], first) << formula;
    EXPECT_EQ(q[1], 448) << formula;
  }
}

TEST_P(Quantized, ACeilingCapsTheScaleAndQMaxTheCodes) {
  const Array x = filled(f32, {1, 4}, {1, -2, 8, -100});
  Array q = array(DType::e4m3fnuz, {1, 4}), scales = array(f32, {1});
  run("quantize amax_ceiling=7 q_max=224", {{"x", x}, {"q", q}, {"scales", scales}});
  EXPECT_EQ(scales.download()[0], 0x1p-5);
  q.download();
  EXPECT_EQ((std::vector{q[0], q[1], q[2], q[3]}), (std::vector<double>{32, -64, 224, -224}));
}

/// The lanes beyond a short last group read the row's first column, or whatever shared memory holds.
TEST_P(Quantized, AnInfinityMakesOnlyItsOwnIntegerScaleNan) {
  for (const i64 n : {160, 162}) {
    Array x = array(DType::bf16, {2, n}), q = array(DType::i8, {2, n}), scales = array(f32, {2, 2});
    x.set(0, INFINITY);
    x.set(2 * n - 1, NAN);
    x.upload();
    run("quantize group=128", {{"x", x}, {"q", q}, {"scales", scales}});
    scales.download();
    for (const int at : {0, 1, 2, 3}) EXPECT_EQ(std::isnan(scales[at]), at == 0 || at == 3) << n << ", " << at;
    EXPECT_EQ(std::count(q.download().bytes.begin(), q.bytes.begin() + 128, 0), 128);
  }
}

TEST_P(Quantized, GroupsOfZerosSubnormalsHugeValuesNansAndInfinitiesEqualTheReference) {
  const auto extremes = [](const Call& call) {
    constexpr double sizes[] = {0, 0x1p-140, 0x1p-126, 0x1p-101, 0x1p-12, 1, 0x1p100, 0x1p127};
    for (i64 at = 0; at < 11 * 64; ++at) {
      const i64 row = at / 64;
      const double special = row == 8 ? NAN : row == 9 ? INFINITY : -INFINITY;
      const double ordinary = load_number(call.tensors[0], at);
      store_number(call.tensors[0], at, row < 8 ? ordinary * sizes[row] : at % 64 == 5 ? special : ordinary);
    }
  };
  for (const char* options :
       {"out=i8", "out=i8 group=32 formula=divide", "format=int4 group=32 pow2=true", "out=i8 inv_scale=true",
        "inv_scale=true q_max=224", "formula=reciprocal amax_ceiling=1200", "group=32 pow2=true scales=e8m0",
        "format=mxfp8", "format=mxfp8 out=e5m2 scale_rounding=down", "format=mxfp4", "format=mxfp4 scale_rounding=even",
        "format=nvfp4 inv_scale=true"}) {
    EXPECT_TRUE(matches(Placement(parse(cat("quantize dtype=f32 m=11 n=64 ", options)).closed()), {}, Fill::ordinary,
                        extremes));
  }
}

/// Five groups leave three bytes of a word, and the rows most of a tile. The heads outnumber the tokens.
TEST_P(Quantized, SwizzledAndPackedScalesAreTheStridedOnesMovedWithZerosForPadding) {
  constexpr i64 tokens = 2, heads = 67, rows = tokens * heads, n = 160, groups = 5;
  const Array all = array(DType::bf16, {tokens, heads + 1, n});
  const Tensor x = all.view({tokens, heads, n}, {(heads + 1) * n, n, 1});
  const Array q = array(DType::u8, {tokens, heads, n / 2});
  Array strided = array(DType::u8, {tokens, heads, groups});
  Array swizzled = poisoned(DType::e8m0, {256, 8}), packed = poisoned(DType::i32, {2, rows});
  run("quantize format=mxfp4", {{"x", x}, {"q", q}, {"scales", strided}});
  run("quantize format=mxfp4 scale_layout=swizzled", {{"x", x}, {"q", q}, {"scales", swizzled}});
  run("quantize format=mxfp4 scale_layout=packed",
      {{"x", x}, {"q", q}, {"scales", packed.view({tokens, heads, 2}, {heads, 1, rows})}});
  const auto scale = [&](i64 row, i64 group) {
    return row < rows && group < groups ? strided.bytes[row * groups + group] : 0;
  };
  strided.download();

  // A tile is [32 rows][4 quarters of the 128][4 groups].
  std::vector<u8> in_tiles, in_words;
  for (i64 at = 0; at < swizzled.size(); ++at)
    in_tiles.push_back(scale(at / 1024 * 128 + at / 4 % 4 * 32 + at / 16 % 32, at / 512 % 2 * 4 + at % 4));
  for (i64 at = 0; at < 4 * packed.size(); ++at) in_words.push_back(scale(at / 4 % rows, at / 4 / rows * 4 + at % 4));
  EXPECT_EQ(swizzled.download().bytes, in_tiles);
  EXPECT_EQ(packed.download().bytes, in_words);
}

TEST_P(Quantized, DequantizeGivesEveryCodesValue) {
  for (const DType type : {DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz, DType::i8}) {
    Array q = array(type, {256}), out = array(f32, {256});
    std::iota(q.bytes.begin(), q.bytes.end(), 0);
    q.upload();
    run("dequantize", {{"q", q}, {"out", out}, {"inv_scale", filled(f32, {1}, {4})}});
    out.download();
    for (i64 at = 0; at < 256; ++at) {
      const double wanted = (type == DType::i8 ? static_cast<std::int8_t>(at) : q[at]) / 4;
      EXPECT_TRUE(out[at] == wanted || (std::isnan(out[at]) && std::isnan(wanted))) << cat(type, ' ', at);
    }
  }
}

/// Rounding to nearest is out by at most half of the widest step, which is given as a share of the largest value.
TEST_P(Quantized, DequantizeUndoesEachQuantiserWithinItsPrecision) {
  struct Case {
    std::string options;
    rt::QuantizedLayoutOptions layout;
    double error;
  };
  using rt::Format, rt::ScaleLayout;
  const Dims shape{3, 448};
  const Array x = array(f32, shape);  // Its magnitudes are under 2.
  for (const auto& [options, wanted, error] :
       std::vector<Case>{{"group=128", {.group = 128, .q_type = DType::i8}, 0.5 / 127},
                         {"format=int4", {.format = Format::int4}, 0.5 / 7},
                         {"format=mxfp8 scale_layout=packed", {Format::mxfp8, 0, ScaleLayout::packed}, 1.0 / 16},
                         {"format=mxfp4 scale_layout=swizzled", {Format::mxfp4, 0, ScaleLayout::swizzled}, 0.25},
                         {"format=nvfp4", {.format = Format::nvfp4}, 0.18}}) {
    const rt::QuantizedLayout layout = rt::quantized_layout(shape, wanted);
    const Array q_bytes = array(DType::u8, {layout.q.bytes}), scale_bytes = array(DType::u8, {layout.scales.bytes});
    const Tensor q = layout.q.at(q_bytes.tensor.data, device());
    const Tensor scales = layout.scales.at(scale_bytes.tensor.data, device());
    const Array global = filled(f32, {1}, {1000});
    const Tensor inv_scale = wanted.format == Format::nvfp4 ? global.tensor : Tensor{};
    Array back = array(f32, shape, 2);
    run("quantize " + options, {{"x", x}, {"q", q}, {"scales", scales}, {"inv_scale", inv_scale}});
    run("dequantize " + options, {{"q", q}, {"scales", scales}, {"out", back}, {"inv_scale", inv_scale}});
    back.download();
    double worst = 0;
    for (i64 at = 0; at < x.size(); ++at)
      worst = std::max(worst, std::isnan(back[at]) ? 9 : std::fabs(back[at] - x[at]));
    EXPECT_LE(worst, 2 * error) << options;
    EXPECT_GT(worst, error / 2) << options;
  }
}

TEST_P(Quantized, AFusedCallGivesTheBytesOfSeparateOnes) {
  const Dims shape{3, 2880};
  const Array x = array(DType::bf16, shape, 1), up = array(DType::bf16, shape, 2), weight = array(f32, {2880}, 3);
  const Array between = array(DType::bf16, shape, 4);
  for (const auto& [source, quantiser, groups] :
       {std::tuple{"rms_norm", "width=16 format=nvfp4", 180}, {"act_and_mul", "width=32 format=mxfp4", 90}}) {
    Array q[] = {array(DType::u8, {3, 1440}, 5), array(DType::u8, {3, 1440}, 6)};
    Array scales[] = {array(DType::u8, {3, groups}, 7), array(DType::u8, {3, groups}, 8)};
    const auto with_inputs = [&, is_norm = groups == 180](std::map<std::string_view, Tensor> outputs) {
      outputs.insert({{is_norm ? "x" : "gate", x}, {is_norm ? "weight" : "up", is_norm ? weight : up}});
      return outputs;
    };
    run(source, with_inputs({{"out", between}}));
    run(cat("hadamard_quantize ", quantiser), {{"x", between}, {"q", q[0]}, {"scales", scales[0]}});
    run(cat(source, "_quantize ", quantiser), with_inputs({{"q", q[1]}, {"scales", scales[1]}}));
    for (Array* pair : {q, scales}) EXPECT_EQ(pair[0].download().bytes, pair[1].download().bytes) << source;
  }
}

/// The drawn options have short rows. These take a cluster, a loop over chunks, and a rotation that crosses warps.
TEST_P(Quantized, LongRowsAndWideRotationsEqualTheReference) {
  expect_all_match({"rms_norm_quantize dtype=bf16 m=2 n=20480 residual=true format=nvfp4 scale_layout=swizzled",
                    "rms_norm_quantize dtype=f16 m=1 n=40032 format=mxfp4 scale_layout=packed layout=unaligned",
                    "rms_norm_quantize dtype=bf16 m=2 n=33002 out=i8 inv_scale=true",
                    "act_and_mul_quantize dtype=bf16 m=2 n=14336 out=i8 width=128",
                    "act_and_mul_quantize dtype=bf16 m=1 n=70002 format=int4 group=65536",
                    "hadamard_quantize dtype=bf16 m=3 n=8192 width=8192 format=nvfp4",
                    "hadamard_quantize dtype=f32 m=2 n=4096 width=4096 format=int4 layout=unaligned",
                    "hadamard_quantize dtype=bf16 m=41 n=2880 width=32 format=mxfp4 pre=f32",
                    "hadamard_quantize dtype=f16 m=1100 n=288 width=32 format=mxfp4 scale_layout=swizzled",
                    "hadamard_quantize dtype=f32 m=41 n=288 width=32 format=int4 group=32",
                    "dequantize dtype=bf16 m=3 n=2880 format=nvfp4 scale_layout=swizzled",
                    "dequantize dtype=f32 m=3 n=4128 format=mxfp4",
                    "quantize dtype=bf16 m=130 n=0 pow2=true scale_layout=swizzled"});
}

TEST_P(Quantized, EachMatrixOfABatchHasItsOwnInvScaleAndAmax) {
  const Array src = filled(DType::bf16, {2, 1, 2}, {1, -3, 5, 2});
  Array q_t = array(DType::e4m3, {2, 2, 1}), amax = filled(f32, {4}, {0});
  run("transpose_quantize",
      {{"src", src}, {"q_t", q_t}, {"inv_scale", filled(f32, {2}, {2, 0.5})}, {"amax", amax.view({2}, {2})}});
  q_t.download();
  amax.download();
  EXPECT_EQ((std::vector{q_t[0], q_t[1], q_t[2], q_t[3]}), (std::vector<double>{2, -6, 2.5, 1}));
  EXPECT_EQ((std::vector{amax[0], amax[1], amax[2], amax[3]}), (std::vector<double>{3, 0, 5, 0}));
}

RUN_ON(Quantized, all_sites);

}  // namespace
}  // namespace test
