// What is particular to the CPU's kernels: vector widths, streaming stores, buffers and the ends of inputs.
#include <rt/rtkernels.h>
#include <sys/mman.h>

#include "support/rig.h"

namespace test {
namespace {

TEST(CpuKernels, AreRightForEveryWidthOfVectorUnit) {
  Site site;
  site.open("cpu");
  for (const int bytes : {16, 32, 64}) {
    for (const char* text :
         {"transpose_copy dtype=u8 m=601 n=203", "transpose_add dtype=bf16 m=301 n=203",
          "hadamard dtype=bf16 m=3 n=1024 width=512 pre=f32 post=f16", "hadamard dtype=f16 out=f32 m=3 n=1000 width=8",
          "hadamard dtype=f32 m=3 n=1008 width=16", "hadamard_quantize dtype=bf16 m=3 n=1056 width=32 group=32",
          "rms_norm dtype=bf16 m=3 n=9001 residual=true weight=f32",
          "rms_norm_quantize dtype=f16 out=e5m2fnuz m=3 n=1076 normed=true width=4",
          "act_and_mul dtype=f32 m=3 n=601 interleaved=true activation=gelu_tanh",
          "act_and_mul_quantize dtype=bf16 m=3 n=1100 interleaved=true activation=swiglu_oai clamp=1 group=128"}) {
      const Problem problem = parse(text).closed();
      const Variant variant = problem.op->classify(problem, site.target());
      Instance instance = instantiate({problem.op, variant, {}}, site.target());
      instance.source.insert(0, cat("#define RT_SIMD_BYTES ", bytes, '\n'));
      const std::string& code = site.engine().binary(instance, site.target(), site.executor().compiler());
      const Kernel kernel{variant, instance.config, instance.block, site.executor().load(code, instance),
                          nullptr, instance.notes};
      Trial trial(site.executor(), Placement(problem), bytes, Fill::ordinary);
      site.engine().launch(trial.call(), kernel, site.executor(), {});
      EXPECT_EQ(trial.mismatch().value_or(""), "") << text << " with " << bytes;
    }
  }
}

TEST(CpuKernels, OutputsThatBypassTheCacheAreRightAtAnyAlignment) {
  Site site;
  site.open("cpu");
  // A row is an odd number of half registers, so every other one is aligned.
  EXPECT_TRUE(site.matches("hadamard dtype=bf16 out=f32 m=2100 n=1004 width=4"));
  EXPECT_TRUE(site.matches("quantize dtype=bf16 m=8400 n=1008"));
}

TEST(CpuKernels, GroupsMayOutgrowAChunkOrTheBuffer) {
  Site site;
  site.open("cpu");
  EXPECT_TRUE(site.matches("quantize dtype=bf16 m=2 n=5001 group=2048"));
  EXPECT_TRUE(site.matches("rms_norm_quantize dtype=bf16 m=2 n=70001 residual=true normed=true group=65536"));
}

TEST(CpuKernels, ReadNothingOutsideTheirInputs) {
  const i64 page = sysconf(_SC_PAGESIZE), bytes = 16 * page;
  auto* const fenced = static_cast<u8*>(mmap(nullptr, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(fenced + page, bytes, PROT_READ), 0);
  std::vector<u8> out(bytes, 1);
  std::vector<float> scales(301);
  for (const auto& [m, n] : {std::pair<i64, i64>{1, 1}, {37, 67}, {301, 3}}) {
    for (const u8* start : {fenced + page, fenced + page + bytes - 2 * m * n}) {
      const Tensor x{start, DType::bf16, {m, n}, Device::cpu()};
      rt::transpose_copy(x, {out.data(), DType::bf16, {n, m}, Device::cpu()});
      rt::quantize(x, {out.data(), DType::e4m3, {m, n}, Device::cpu()},
                   {scales.data(), DType::f32, {m}, Device::cpu()});
      EXPECT_EQ(std::count(out.begin(), out.begin() + 2 * m * n, 0), 2 * m * n);
    }
  }
  for (const i64 n : {67, 128}) {
    // Each ends at the fence.
    const auto row = [&](i64 stride) {
      return Tensor{fenced + page + bytes - 2 * ((n - 1) * stride + 1), DType::bf16, {n}, {stride}, Device::cpu()};
    };
    const Tensor result{out.data(), DType::bf16, {n}, Device::cpu()};
    rt::rms_norm(row(1), row(1), result);
    rt::act_and_mul(row(1), row(2), result);
    EXPECT_EQ(std::count(out.begin(), out.begin() + 2 * n, 0), 2 * n);
  }
  munmap(fenced, bytes + 2 * page);
}

}  // namespace
}  // namespace test
