// Calls whose obvious spelling could give a wrong result: each gives the right one, or is refused.
#include <rt/rtkernels.h>

#include <cmath>
#include <limits>
#include <map>

#include "api/process.h"
#include "backends/cuda/compiler.h"
#include "engine/coverage.h"
#include "support/array.h"
#include "support/child.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

class SafeDefaults : public OnSite {
 protected:
  Array filled(DType dtype, const Dims& shape, double value) const {
    Array array(executor(), dtype, shape);
    for (i64 at = 0; at < array.size(); ++at) array.set(at, value);
    array.upload();
    return array;
  }
};

TEST_P(SafeDefaults, InCAnEpsOfZeroIsTakenForOneThatWasForgotten) {
  const Array x = filled(DType::f32, {1, 4}, 2), weight = filled(DType::f32, {4}, 1);
  Array out = filled(DType::f32, {1, 4}, 7);
  const rt::detail::CTensor c_x(x), c_weight(weight), c_out(out);
  const rt_norm_options norm{.struct_size = sizeof(norm)};
  const rt_norm_quantize_options fused{.struct_size = sizeof(fused)};
  const rt_rmsnorm_options reduced{.struct_size = sizeof(reduced)};
  const auto is_refused = [](rt_status status) {
    return status == RT_INVALID_ARGUMENT && has(rt_last_error(), "RT_DEFAULT_EPS");
  };
  EXPECT_PRED1(is_refused, rt_rms_norm(c_x, c_weight, c_out, &norm, nullptr));
  EXPECT_PRED1(is_refused, rt_rms_norm_quantize(c_x, c_weight, c_out, c_out, &fused, nullptr));
  EXPECT_PRED1(is_refused, rt_all_reduce_rmsnorm(nullptr, c_x, c_x, c_weight, c_out, &reduced, nullptr));
  EXPECT_EQ(out.download()[0], 7);

  rt::rms_norm(x, weight, out, {.eps = 0}, out.launch());
  EXPECT_EQ(out.download()[0], 1) << "in C++ it is meant";
}

TEST_P(SafeDefaults, Nvfp4NeedsItsGlobalScaleAndZerosStayZerosUnderAnInfiniteOne) {
  Array x = filled(DType::f32, {1, 16}, 0);
  const Array q(executor(), DType::e2m1x2, {1, 8}), scales(executor(), DType::e4m3, {1, 1}),
      fp8(executor(), DType::e4m3, {1, 16});
  const rt::Format format = rt::Format::nvfp4;
  EXPECT_TRUE(fails_with([&] { rt::quantize(x, q, scales, {.format = format}); }, {"needs inv_scale", "ModelOpt"}));
  EXPECT_TRUE(fails_with([&] { rt::dequantize(q, scales, x, {.format = format}); }, {"needs inv_scale"}));

  const Array global = filled(DType::f32, {1}, infinity);
  rt::quantize(x, q, scales, {.format = format, .inv_scale = global}, x.launch());
  rt::dequantize(q, scales, x, {.format = format, .inv_scale = global}, x.launch());
  EXPECT_EQ(x.download()[0], 0);
  rt::quantize(x, fp8, {}, {.inv_scale = global}, x.launch());
  rt::dequantize(fp8, {}, x, {.inv_scale = global}, x.launch());
  EXPECT_EQ(x.download()[0], 0) << "through a static quantiser";
}

TEST_P(SafeDefaults, GptOssesActivationNeedsItsClamp) {
  const Array x = filled(DType::bf16, {1, 8}, 20);
  Array out(executor(), DType::bf16, {1, 8});
  const rt::Activation activation = rt::Activation::swiglu_oai;
  EXPECT_TRUE(fails_with([&] { rt::act_and_mul(x, x, out, {activation}); }, {"needs clamp", "7", "infinity"}));
  for (const auto& [clamp, result] : {std::pair{7.0F, 56}, {infinity, 420}}) {
    rt::act_and_mul(x, x, out, {activation, clamp}, out.launch());
    EXPECT_EQ(out.download()[0], result);
  }
  const std::string text = "act_and_mul dtype=bf16 activation=swiglu_oai";
  EXPECT_EQ(parse(text + " clamp=inf"), parse(text));
}

TEST_P(SafeDefaults, AFiniteValueComesBackFinite) {
  for (const auto& [dtype, value, largest] : {std::tuple{DType::f16, 60000.0, 65504.0},
                                              {DType::bf16, -3.3e38, -0x1.fep127},
                                              {DType::f32, 3.3e38, 0x1.fffffep127}}) {
    Array x = filled(dtype, {1, 32}, value);
    const Array q(executor(), DType::e2m1x2, {1, 16}), scales(executor(), DType::e8m0, {1, 1});
    rt::quantize(x, q, scales, {.format = rt::Format::mxfp4}, x.launch());
    rt::dequantize(q, scales, x, {.format = rt::Format::mxfp4}, x.launch());
    EXPECT_EQ(x.download()[0], largest);
  }
  Array out(executor(), DType::f16, {1, 16}), infinite_code(executor(), DType::e5m2, {1, 16});
  infinite_code.set_bits(0, 0x7c);
  infinite_code.upload();
  const Array one = filled(DType::f32, {1}, 1);
  rt::dequantize(infinite_code, one, out, {}, out.launch());
  EXPECT_EQ(out.download()[0], infinity);
}

/// -128 is beyond the limit that quantisers keep to, and only its product with the last scale overflows.
TEST_P(SafeDefaults, OneLargeScaleLateInARowSaturatesOnlyItsOwnGroup) {
  constexpr i64 groups = 70, group = 32;
  Array q(executor(), DType::i8, {1, groups * group}), scales = filled(DType::f32, {1, groups}, 1);
  Array out(executor(), DType::f16, {1, groups * group});
  std::ranges::fill(q.bytes, 0x80);
  q.upload();
  scales.set_bits(groups - 1, std::bit_cast<u32>(512.0F));
  scales.upload();
  rt::dequantize(q, scales, out, {.group = group}, out.launch());
  out.download();
  for (i64 at = 0; at < out.size(); ++at) ASSERT_EQ(out[at], at < (groups - 1) * group ? -128 : -65504) << at;
}

TEST_P(SafeDefaults, SwizzledScalesOfABatchAreThoseOfEachMatrixAloneOrAreRefused) {
  const Array x(executor(), DType::bf16, {2, 100, 128}), q(executor(), DType::e4m3, {2, 100, 128});
  Array scales(executor(), DType::u8, {2, 128, 4}), expected(executor(), DType::u8, {2, 512}, 2);
  rt::QuantizeOptions options{.format = rt::Format::mxfp8, .scale_layout = rt::ScaleLayout::swizzled};
  EXPECT_TRUE(fails_with([&] { rt::quantize(x, q, scales, options); }, {"[2, 128, 4]", "per_matrix", "[1024]"}));
  for (const i64 matrix : {0, 1}) {
    rt::quantize(x.view({100, 128}, {128, 1}, matrix * 12800), q.view({100, 128}, {128, 1}),
                 expected.view({512}, {1}, matrix * 512), options, expected.launch());
  }
  expected.download();
  options.per_matrix = true;
  rt::quantize(x, q, scales, options, scales.launch());
  EXPECT_EQ(scales.download().bytes, expected.bytes);
}

RUN_ON(SafeDefaults, real_sites);

class BadTable : public OnSite {};

TEST_P(BadTable, IsRefusedOnTheCpuAndSkippedAndCountedOnAGpu) {
  Array src(executor(), DType::f32, {8, 8}), dst(executor(), DType::f32, {8, 8}, 2),
      good(executor(), DType::f32, {8, 8}, 3);
  void* const from = src.tensor.data;
  void* const to = dst.tensor.data;
  const rt::TransposeEntry entries[] = {{nullptr, nullptr, 0, 8, 0, 0}, {from, good.tensor.data, 8, 8, 8, 8},
                                        {nullptr, to, 8, 8, 8, 8},      {from, nullptr, 8, 8, 8, 8},
                                        {from, to, 8, 8, 0, 8},         {from, to, 8, 8, 8, 0},
                                        {from, to, 8, 4, 8, 7},         {static_cast<char*>(from) + 1, to, 4, 4, 8, 8}};
  Array table(executor(), DType::i64, {std::size(entries), 6});
  std::memcpy(table.bytes.data(), &entries, sizeof(entries));
  table.upload();
  const std::vector<u8> untouched = dst.bytes, not_yet = good.bytes;
  const Call call{parse("grouped_transpose dtype=f32 count=8").closed(), {table}};
  if (target().is_gpu()) {
    engine().run(call, good.launch());
    EXPECT_EQ(good.download()[1], src[8]);
    EXPECT_EQ(engine().stats().bad_indices, 6);
  } else {
    EXPECT_TRUE(fails_with([&] { engine().run(call, {}); }, {"row 2 of the table", "not null"}));
    EXPECT_EQ(good.download().bytes, not_yet);
  }
  EXPECT_EQ(dst.download().bytes, untouched);
}

RUN_ON(BadTable, all_sites);

TEST(KernelNames, DifferWhereverTheKernelsDo) {
  for (const Target& target : {cuda_target("sm_90a"), engine().executor(Device::cpu()).target()}) {
    std::vector<Problem> problems;
    for (const Op* op : builtin_ops()) {
      for (const std::string& sample : op->samples()) {
        for (const char* more :
             {"", " activation=gelu_tanh", " residual=true", " round_before_weight=true", " clamp=3"})
          error_of([&] { problems.push_back(open_sample(*op, sample + more)); });
      }
    }
    std::map<std::string, std::string> sources;
    for (const Request& request : requests_of(problems, target, {})) {
      const Instance instance = instantiate(request, target);
      EXPECT_EQ(sources.try_emplace(instance.name, instance.source).first->second, instance.source);
    }
  }
}

TEST(Nvrtc, TheOldestThatIsClaimedCompilesEverySample) {
  const char* const oldest = std::getenv("RTK_TEST_OLDEST_NVRTC");
  if (oldest == nullptr && !is_required("oldest_nvrtc")) GTEST_SKIP() << "RTK_TEST_OLDEST_NVRTC is not set";
  ASSERT_NE(oldest, nullptr);
  const TemporaryFolder scratch;
  std::string manifest;
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) manifest += cat(op->name, ' ', sample, '\n');
  }
  write(scratch / "manifest", manifest);
  const Environment changes{{"RTK_NVRTC_PATH", oldest}};
  EXPECT_PRED2(has, run_rtk({"info"}, changes).out, "NVRTC 12.4");
  const Outcome outcome =
      run_rtk({"precompile", scratch / "manifest", "--target", "sm_90a", "--out", scratch / "bundle"}, changes);
  EXPECT_EQ(outcome.status, 0) << outcome;
}

}  // namespace
}  // namespace test
