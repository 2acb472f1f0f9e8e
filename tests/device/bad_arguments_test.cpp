// Arguments that must be refused before anything is written, and option structs of other versions.
#include <rt/rtkernels.h>

#include "support/rig.h"

namespace test {
namespace {

class BadArguments : public testing::Test {
 protected:
  Tensor at(i64 byte, DType dtype, const Dims& shape, const Dims& strides = {}) {
    return {memory_.data() + byte, dtype, shape, strides.size() > 0 ? strides : rt::contiguous_strides(shape),
            Device::cpu()};
  }

  testing::AssertionResult refused(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
    if (const auto kind = fails_with(call, {"invalid_argument"}); !kind) return kind;
    if (std::ranges::count(memory_, 7) != std::ssize(memory_))
      return testing::AssertionFailure() << "something was written";
    return fails_with(call, words);
  }

  std::vector<u8> memory_ = std::vector<u8>(16384, 7);
  const Tensor x_ = at(0, DType::bf16, {4, 128});
  const Tensor turned_ = at(2048, DType::bf16, {128, 4});
  const Tensor out_ = at(2048, DType::bf16, {4, 128});
  const Tensor q_ = at(4096, DType::e4m3, {4, 128});
  const Tensor scales_ = at(8192, DType::f32, {4});
};

TEST_F(BadArguments, OfTheTransposes) {
  const auto copy = [&](const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
    return [=] { rt::transpose_copy(src, dst, launch); };
  };
  Tensor elsewhere = turned_;
  elsewhere.device = Device::cuda();
  EXPECT_TRUE(refused(copy(x_, out_), {"transpose_copy: dst has shape [4, 128]", "should be [128, 4]"}));
  EXPECT_TRUE(refused(copy(x_, at(2048, DType::f16, {128, 4})), {"dst is f16", "bf16"}));
  EXPECT_TRUE(refused(copy(at(0, DType::u8, {4}), turned_), {"src has shape [4]", "[m, n]"}));
  EXPECT_TRUE(refused(copy({nullptr, DType::bf16, {4, 128}, Device::cpu()}, turned_), {"src is a null pointer"}));
  EXPECT_TRUE(refused(copy(x_, at(2049, DType::bf16, {128, 4})), {"dst is misaligned"}));
  EXPECT_TRUE(refused(copy(x_, at(1022, DType::bf16, {128, 4})), {"dst overlaps src"}));
  EXPECT_TRUE(refused(copy(x_, at(2048, DType::bf16, {128, 4}, {3, 1})), {"dst overlaps itself"}));
  EXPECT_TRUE(refused(copy(x_, at(4096, DType::bf16, {128, 4}, {-4, 1})), {"cannot be negative"}));
  EXPECT_TRUE(refused(copy(at(0, DType::bf16, {-4, 128}), turned_), {"sizes cannot be negative"}));
  EXPECT_TRUE(refused(copy(at(0, DType::bf16, {i64{1} << 40, i64{1} << 40}), turned_), {"overflow"}));
  EXPECT_TRUE(refused(copy(x_, elsewhere), {"dst is on cuda:0", "src is on cpu"}));
  EXPECT_TRUE(refused(copy(x_, {static_cast<const void*>(turned_.data), DType::bf16, {128, 4}, Device::cpu()}),
                      {"const pointer"}));
  EXPECT_TRUE(refused(copy(x_, {}), {"dst is missing"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.block_m = 48}}), {"block_m is 48", "power of two"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.num_warps = 64}}), {"num_warps is 64"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.block_m = 1024, .block_n = 1024}}), {"shared memory"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.max_sms = -1}), {"max_sms is -1"}));
  EXPECT_TRUE(refused([&] { rt::transpose_add(q_, at(0, DType::e4m3, {128, 4})); },
                      {"transpose_add", "e4m3", "f16, bf16, f32, f64"}));
  EXPECT_TRUE(refused([&] { rt::transpose_quantize(x_, {}, {}); }, {"both left out"}));
  EXPECT_TRUE(refused([&] { rt::transpose_quantize(x_, q_, {}, {.inv_scale = scales_}); }, {"inv_scale", "one f32"}));
  EXPECT_TRUE(refused([&] { rt::grouped_transpose(at(0, DType::i64, {2, 5}), {DType::bf16}); }, {"[count, 6]"}));
  EXPECT_TRUE(refused([&] { rt::grouped_transpose(at(0, DType::i64, {2, 6}), {}); }, {"dtype"}));
  EXPECT_TRUE(refused([&] { rt::copy(x_, turned_); }, {"copy: dst is bf16 of shape [128, 4]"}));
  EXPECT_TRUE(refused([&] { rt::reduce_into(x_, out_, rt::ReduceOp{3}); }, {"add, min or max"}));
}

TEST_F(BadArguments, OfTheRotations) {
  const auto rotate = [&](const rt::HadamardOptions& options) {
    return [=, this] { rt::hadamard(x_, out_, options); };
  };
  Tensor elsewhere = at(8192, DType::f32, {128});
  elsewhere.device = Device::hip(1);
  EXPECT_TRUE(refused(rotate({.width = 256}), {"hadamard: width is 256", "does not divide n=128"}));
  EXPECT_TRUE(refused(rotate({.width = 6}), {"width is 6", "nearest width with a default is 4"}));
  EXPECT_TRUE(refused(rotate({}), {"width is 0"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .pre = {at(8192, DType::f32, {32})}}), {"pre[0] has shape [32]", "[128]"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .post = {at(8192, DType::i32, {128})}}), {"post[0] is i32"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .post = {elsewhere}}), {"post[0] is on hip:1"}));
  EXPECT_TRUE(
      refused([&] { rt::hadamard(x_, at(2, DType::bf16, {4, 128}), {.width = 2}); }, {"exactly the same view"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, out_, scales_); }, {"q is bf16", "e4m3"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.group = 32}); }, {"scales has shape [4]", "[4, 4]"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.group = 16}); }, {"group is 16"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.amax_floor = -1}); }, {"amax_floor is -1"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, at(8192, DType::f16, {4})); }, {"scales is f16"}));
}

TEST_F(BadArguments, StructsOfOtherVersionsAreReadAsFarAsTheyGo) {
  struct Later {
    rt_launch launch;
    i64 added;
  } later{{sizeof(Later)}, 1};
  const rt::detail::CTensor src(x_), dst(turned_);
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_INVALID_ARGUMENT);
  EXPECT_NE(std::string(rt_last_error()).find("does not have"), std::string::npos);
  later.added = 0;
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_OK);
  later.launch = {.struct_size = offsetof(rt_launch, config),
                  .config = reinterpret_cast<const rt_config*>(&later.added + 9)};
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_OK);
  later.launch.struct_size = 0;
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace test
