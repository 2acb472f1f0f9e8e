// The tensors that each format takes, and what is said of a call that has others or whose options contradict.
#include <rt/rtkernels.h>

#include "support/rig.h"

namespace test {
namespace {

using rt::Format;
using rt::ScaleLayout;

std::string text_of(const rt::TensorLayout& layout) {
  return cat(layout.dtype, ' ', layout.shape, ' ', layout.strides, ' ', layout.bytes);
}

std::string layout_of(const Dims& shape, const rt::QuantizedLayoutOptions& options) {
  const rt::QuantizedLayout layout = rt::quantized_layout(shape, options);
  return cat(text_of(layout.q), "; ", text_of(layout.scales));
}

TEST(QuantizedLayout, GivesTheTensorsThatProductsTake) {
  EXPECT_EQ(layout_of({5, 192}, {}), "e4m3 [5, 192] [192, 1] 960; f32 [5, 1] [1, 1] 20");
  EXPECT_EQ(layout_of({5, 192}, {.group = 128, .q_type = DType::i8}), "i8 [5, 192] [192, 1] 960; f32 [5, 2] [1, 8] 64");
  EXPECT_EQ(layout_of({2, 3, 64}, {.format = Format::int4, .group = 32}),
            "u8 [2, 3, 32] [96, 32, 1] 192; f32 [2, 3, 2] [3, 1, 8] 64");
  EXPECT_EQ(layout_of({5, 160}, {.format = Format::mxfp4}), "e2m1x2 [5, 80] [80, 1] 400; e8m0 [5, 5] [5, 1] 25");
  EXPECT_EQ(layout_of({129, 160}, {.format = Format::nvfp4, .scale_layout = ScaleLayout::swizzled}),
            "e2m1x2 [129, 80] [80, 1] 10320; e4m3 [3072] [1] 3072");
  EXPECT_EQ(layout_of({5, 640}, {.group = 128, .scale_layout = ScaleLayout::packed}),
            "e4m3 [5, 640] [640, 1] 3200; i32 [5, 2] [1, 8] 64");
  EXPECT_EQ(layout_of({0, 32}, {.format = Format::mxfp8, .scale_layout = ScaleLayout::swizzled, .q_type = DType::u8}),
            "u8 [0, 32] [32, 1] 0; e8m0 [0] [1] 0");
}

TEST(QuantizedLayout, LaysOutEachMatrixOfABatchByItselfOnRequest) {
  EXPECT_EQ(layout_of({4, 6, 1024}, {.group = 128, .scale_layout = ScaleLayout::packed, .per_matrix = true}),
            "e4m3 [4, 6, 1024] [6144, 1024, 1] 24576; i32 [4, 6, 2] [16, 1, 8] 256");
  EXPECT_EQ(
      layout_of({2, 100, 128}, {.format = Format::mxfp8, .scale_layout = ScaleLayout::swizzled, .per_matrix = true}),
      "e4m3 [2, 100, 128] [12800, 128, 1] 25600; e8m0 [2, 512] [512, 1] 1024");
  EXPECT_TRUE(
      fails_with([] { layout_of({4, 6, 1024}, {.group = 128, .scale_layout = ScaleLayout::packed}); }, {"per_matrix"}));
}

TEST(QuantizedLayout, RefusesWhatNoQuantiserTakes) {
  EXPECT_TRUE(fails_with([] { rt::quantized_layout({}); }, {"rank 0"}));
  EXPECT_TRUE(fails_with([] { rt::quantized_layout({-1, 32}); }, {"no negative size"}));
  EXPECT_TRUE(fails_with([] { rt::quantized_layout({i64{1} << 40, 0, i64{1} << 40}); }, {"at most 2^50"}));
  EXPECT_TRUE(fails_with([] { rt::quantized_layout({4, 48}, {Format::mxfp4}); }, {"48 columns", "multiple of 32"}));
  EXPECT_TRUE(fails_with([] { rt::quantized_layout({4, 32}, {static_cast<Format>(9)}); }, {"format is 9", "nvfp4"}));
}

class BadFormat : public testing::Test {
 protected:
  /// Each is in memory of its own.
  Tensor tensor(DType dtype, const Dims& shape) { return {&memory_.at(4096 * used_++), dtype, shape, Device::cpu()}; }

  testing::AssertionResult is_refused(const Tensor& q, const Tensor& scales, const rt::QuantizeOptions& options,
                                      std::initializer_list<std::string_view> words) {
    const testing::AssertionResult result = fails_with([&] { rt::quantize(x, q, scales, options); }, words);
    return std::ranges::count(memory_, 1) == std::ssize(memory_) ? result : testing::AssertionFailure() << "it wrote";
  }

 private:
  std::vector<u8> memory_ = std::vector<u8>(1 << 18, 1);
  std::size_t used_ = 0;

 protected:
  const Tensor x = tensor(DType::bf16, {4, 64});
  const Tensor fp8 = tensor(DType::e4m3, {4, 64});
  const Tensor fp4 = tensor(DType::e2m1x2, {4, 32});
  const Tensor by_row = tensor(DType::f32, {4});
  const Tensor exponents = tensor(DType::e8m0, {4, 2});
  const Tensor one = tensor(DType::f32, {1});
};

TEST_F(BadFormat, ATensorOfTheWrongShapeIsToldTheRightOne) {
  const rt::QuantizeOptions mxfp4{.format = Format::mxfp4};
  const rt::QuantizeOptions swizzled{.format = Format::mxfp4, .scale_layout = ScaleLayout::swizzled};
  EXPECT_TRUE(is_refused(tensor(DType::u8, {4, 64}), exponents, mxfp4, {"q has shape [4, 64]", "be [4, 32]"}));
  EXPECT_TRUE(is_refused(fp4, tensor(DType::e8m0, {4, 4}), mxfp4, {"scales has shape [4, 4]", "be [4, 2]"}));
  EXPECT_TRUE(is_refused(fp4, exponents, swizzled, {"swizzled", "be [512]"}));
  EXPECT_TRUE(is_refused(fp4, {tensor(DType::u8, {}).data, DType::u8, {512}, {2}, Device::cpu()}, swizzled,
                         {"strides [2]", "contiguous"}));
  EXPECT_TRUE(is_refused(fp4, tensor(DType::i32, {4, 2}),
                         {.format = Format::mxfp4, .scale_layout = ScaleLayout::packed},
                         {"be [4] or [4, 1]", "four groups"}));
  EXPECT_TRUE(is_refused(fp8, {}, {.inv_scale = by_row}, {"inv_scale is f32 of shape [4]", "one f32"}));
  EXPECT_TRUE(fails_with([&] { rt::dequantize(fp4, exponents, tensor(DType::f32, {4, 32}), {Format::mxfp4}); },
                         {"dequantize: q has shape [4, 32]", "be [4, 16]", "two columns of out"}));
  EXPECT_TRUE(fails_with(
      [&] { rt::transpose_quantize(tensor(DType::f16, {2, 4, 4}), tensor(DType::e4m3, {2, 4, 4}), {}, {by_row}); },
      {"inv_scale is f32 of shape [4]", "or [2], one for each matrix"}));
}

TEST_F(BadFormat, ATensorOfTheWrongTypeIsToldTheRightOne) {
  EXPECT_TRUE(is_refused(fp4, by_row, {}, {"q is e2m1x2", "give a format"}));
  EXPECT_TRUE(is_refused(fp8, exponents, {.format = Format::mxfp4}, {"q is e4m3 and format is mxfp4", "e2m1x2, u8"}));
  EXPECT_TRUE(is_refused(fp4, exponents, {.format = Format::nvfp4, .inv_scale = one},
                         {"scales is e8m0 and format is nvfp4", "e4m3"}));
  EXPECT_TRUE(is_refused(fp8, exponents, {.format = Format::mxfp8, .scale_layout = ScaleLayout::packed},
                         {"scales is e8m0 and scale_layout is packed", "i32"}));
  EXPECT_TRUE(is_refused(tensor(DType::i8, {4, 64}), exponents, {.group = 32, .pow2 = true}, {"q is i8", "be f32"}));
  EXPECT_TRUE(is_refused(fp8, exponents, {.group = 32}, {"scales is e8m0", "set pow2"}));
}

TEST_F(BadFormat, ScalesAreGivenUnlessTheQuantiserIsStatic) {
  EXPECT_TRUE(is_refused(fp8, {}, {}, {"scales is missing", "inv_scale"}));
  EXPECT_TRUE(is_refused(fp4, {}, {.format = Format::nvfp4, .inv_scale = one}, {"scales is missing"}));
  EXPECT_TRUE(is_refused(fp8, by_row, {.inv_scale = one}, {"inv_scale contradicts scales"}));
}

TEST(FormatText, NamesBothOfAPairThatContradict) {
  for (const auto& [options, words] : std::vector<std::pair<const char*, const char*>>{
           {"format=mxfp8 group=128", "group=128 contradicts format=mxfp8"},
           {"format=nvfp4 pow2=true", "pow2 contradicts format=nvfp4"},
           {"format=nvfp4 scale_rounding=down", "scale_rounding contradicts format=nvfp4"},
           {"format=nvfp4 scale_layout=packed", "scale_layout=packed contradicts format=nvfp4"},
           {"format=mxfp4 formula=divide", "formula contradicts format=mxfp4"},
           {"format=mxfp4 q_max=4", "q_max contradicts format=mxfp4"},
           {"format=int4 inv_scale=true", "inv_scale contradicts format=int4"},
           {"out=i8 pow2=true scale_layout=swizzled", "scale_layout=swizzled contradicts a q of i8"},
           {"scale_layout=packed", "scale_layout is packed, which holds only powers of two"},
           {"inv_scale=true group=128", "group contradicts inv_scale"},
           {"amax_floor=2 amax_ceiling=1", "amax_floor=2 contradicts amax_ceiling=1"},
           {"out=e4m3fnuz q_max=448", "from 1 to 240"},
           {"amax_ceiling=-1", "not negative"},
           {"format=int4 n=7", "multiple of 2"},
           {"format=nvfp4 n=40", "multiple of 16"}}) {
    const std::string text = cat("quantize dtype=bf16 ", options);
    EXPECT_TRUE(fails_with([&] { parse(text); }, {words}));
  }
}

TEST(FormatText, LeavesOutWhatTheFormatImplies) {
  const auto canonical = [](const char* options) { return cat(parse(cat("quantize dtype=bf16 ", options))); };
  EXPECT_EQ(canonical("format=mxfp4 out=e2m1x2 group=32 pow2=true scales=u8"), "quantize dtype=bf16 format=mxfp4");
  EXPECT_EQ(canonical("format=mxfp8 out=e5m2 scales=e8m0"), "quantize dtype=bf16 out=e5m2 format=mxfp8");
  EXPECT_EQ(canonical("pow2=true scales=e8m0"), "quantize dtype=bf16 pow2=true scales=e8m0");
  EXPECT_EQ(canonical("scales=f32"), "quantize dtype=bf16");
}

}  // namespace
}  // namespace test
