// Every template compiles for every architecture, with the real compilers and no GPU.
#include <rt/rtkernels.h>

#include <map>
#include <set>

#include "api/process.h"
#include "backends/cuda/compiler.h"
#include "backends/hip/compiler.h"
#include "base/parallel.h"
#include "engine/coverage.h"
#include "engine/warm_up.h"
#include "ops/common.h"
#include "support/child.h"
#include "support/drawn_recipes.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

class Architecture : public testing::TestWithParam<std::string> {
 protected:
  static const char* compiler_name() { return GetParam().starts_with("sm_") ? "nvrtc" : "hiprtc"; }
};

TEST_P(Architecture, CompilesEverySampleWithoutScratchMemory) {
  const auto engine = make_engine();
  const CompileTarget destination(*engine, GetParam());
  const Target& target = destination.target;
  NEED(compiler_name(), destination.compiler->version());

  std::vector<Problem> problems;
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) problems.push_back(parse(cat(op->name, ' ', sample)));
  }
  const std::vector<Request> requests = requests_of(problems, target, {});
  for (const Request& request : requests) {
    const Instance instance = instantiate(request, target);
    EXPECT_LE(instance.block.shared_bytes, target.shared_bytes) << instance.name;
    // The HIP compiler itself refuses a code object whose warp size is not the target's.
    const Inspection about =
        destination.compiler->inspect(TranslationUnit(instance, target, *destination.compiler).source, target);
    EXPECT_EQ(about.scratch_bytes, 0) << instance.name;
    EXPECT_GT(about.registers, 0) << instance.name;
    EXPECT_NE(about.assembly.find(target.kind == DeviceKind::cuda ? ".entry" : "s_endpgm"), std::string::npos);
  }
}

TEST_P(Architecture, CompilesRecipesThatNoNamedCallHas) {
  const auto engine = make_engine();
  const CompileTarget destination(*engine, GetParam());
  const Target& target = destination.target;
  NEED(compiler_name(), destination.compiler->version());

  Random random(test_seed());
  std::vector<Problem> problems;
  for (const Stages& stages : lists_of_stages(random)) {
    if (stages.size() >= 8 && problems.size() < 4)
      problems.push_back(parse(cat(drawn_recipe(stages, random), " m=512 n=3072")));
  }
  ASSERT_FALSE(problems.empty());
  for (const Request& request : requests_of(problems, target, {})) {
    const Instance instance = instantiate(request, target);
    const Inspection about =
        destination.compiler->inspect(TranslationUnit(instance, target, *destination.compiler).source, target);
    EXPECT_GT(about.registers, 0) << instance.name;
    EXPECT_LE(instance.block.shared_bytes, target.shared_bytes) << instance.name;
  }
}

/// Each of these is at the limit of a block's registers on that architecture, and has a rule of its own for it.
TEST_P(Architecture, CompilesTheMostCrowdedRowsWithoutScratchMemory) {
  const std::multimap<std::string, std::string> crowded{
      {"sm_80", "rms_norm_quantize dtype=f32 m=512 n=14336 width=128 residual=true layout=unaligned"},
      {"sm_89", "hadamard dtype=bf16 m=512 n=28672 width=28672"},
      {"sm_89", "rms_norm_quantize dtype=bf16 m=512 n=28672 width=28672"},
      {"sm_89", "hadamard_quantize dtype=f32 m=512 n=28672 width=128 layout=unaligned"},
      {"sm_90a", "hadamard_quantize dtype=bf16 m=512 n=28672 width=128 pre=f32 layout=unaligned"},
      {"sm_90a", "rms_norm_quantize dtype=bf16 m=512 n=4096 width=128 pre=f32 residual=true layout=unaligned"},
      {"sm_90a", "hadamard_quantize dtype=bf16 m=8192 n=640 width=640"},
      {"sm_90a", "rms_norm_quantize dtype=f32 m=8192 n=8192 group=128"},
      {"sm_100", "rms_norm_quantize dtype=f32 m=512 n=28672 width=128 residual=true layout=unaligned"},
      {"sm_120", "act_and_mul_quantize dtype=bf16 m=512 n=28672 width=28672"},
      {"gfx90a", "hadamard dtype=bf16 m=512 n=28672 width=28672"},
      {"gfx942", "hadamard dtype=bf16 m=512 n=13824 width=13824"},
      {"gfx942", "hadamard_quantize dtype=bf16 m=512 n=7168 width=7168 layout=unaligned"},
      {"gfx1100", "act_and_mul_quantize dtype=bf16 m=512 n=14336 width=128 layout=unaligned"},
      {"gfx1201", "hadamard_quantize dtype=bf16 m=512 n=28672 width=128 pre=f32 layout=unaligned"}};
  const auto engine = make_engine();
  const CompileTarget destination(*engine, GetParam());
  const Target& target = destination.target;
  NEED(compiler_name(), destination.compiler->version());

  ASSERT_TRUE(crowded.contains(GetParam()));
  for (auto [at, end] = crowded.equal_range(GetParam()); at != end; ++at) {
    const Problem problem = parse(at->second).closed();
    const Instance instance = instantiate({problem.op, problem.op->classify(problem, target), {}}, target);
    const TranslationUnit unit(instance, target, *destination.compiler);
    EXPECT_EQ(destination.compiler->inspect(unit.source, target).scratch_bytes, 0) << instance.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Architecture,
                         testing::Values("sm_80", "sm_89", "sm_90a", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx1100",
                                         "gfx1201"),
                         [](const auto& about) { return about.param; });

/// No default config uses TMA, and the emulator has none.
TEST(Nvrtc, CompilesEveryTmaCandidateToBulkCopies) {
  const auto engine = make_engine();
  for (const char* arch : {"sm_90a", "sm_100", "sm_120"}) {
    const CompileTarget destination(*engine, arch);
    const Target& target = destination.target;
    NEED("nvrtc", destination.compiler->version());
    std::set<std::string_view> ops;
    for (const Op* op : builtin_ops()) {
      for (const std::string& sample : op->samples()) {
        const Variant variant = op->classify(parse(cat(op->name, ' ', sample)).closed(), target);
        for (const Config& config : op->candidates(variant, target)) {
          if (config.tma <= 0 || !ops.insert(op->name).second) continue;
          const TranslationUnit unit(instantiate({op, variant, config}, target), target, *destination.compiler);
          EXPECT_PRED2(has, destination.compiler->inspect(unit.source, target).assembly, "async.bulk.tensor")
              << unit.description;
        }
      }
    }
    EXPECT_EQ(ops.size(), target.rewrites_descriptors ? 5 : 4) << arch;
  }
}

/// A cubin that calls into the driver makes it reserve gigabytes of the GPU.
TEST(Nvrtc, NoKernelForSm120CallsIntoTheDriver) {
  const auto engine = make_engine();
  const CompileTarget destination(*engine, "sm_120");
  const Target& target = destination.target;
  NEED("nvrtc", destination.compiler->version());
  std::set<std::string> kinds;
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) {
      for (const Problem& problem : examples_of(open_sample(*op, sample), target)) {
        const Variant variant = op->classify(problem, target);
        for (const Config& config : op->candidates(variant, target)) {
          const Instance instance = instantiate({op, variant, config}, target);
          const std::string_view kind = instance.config.tma > 0 ? "tma" : instance.block.cluster > 1 ? "cluster" : "";
          if (kind.empty() || !kinds.insert(cat(op->name, ' ', kind)).second) continue;
          EXPECT_FALSE(has(engine->binary(instance, target, *destination.compiler), "__cuda_syscall")) << instance.name;
        }
      }
    }
  }
  EXPECT_TRUE(kinds.contains("copy tma") && kinds.contains("hadamard_quantize cluster"));
}

TEST(Nvrtc, ConvertsToE2m1InHardwareOnlyOnBlackwell) {
  const auto in_hardware = [](const std::string& arch) {
    return has(rt::report::explain(rt::Problem::parse("quantize dtype=bf16 m=64 n=128 format=mxfp4"), arch),
               "cvt.rn.satfinite.e2m1x2.f32");
  };
  std::string version;
  NEED("nvrtc", version = CompileTarget(*make_engine(), "sm_90a").compiler->version());
  EXPECT_FALSE(in_hardware("sm_90a"));
  if (!has(version, "NVRTC 13") && !has(version, "NVRTC 12.9")) GTEST_SKIP() << version << " has no family targets";
  EXPECT_TRUE(in_hardware("sm_100"));
  EXPECT_TRUE(in_hardware("sm_120"));
}

TEST(Nvrtc, ABlackwellFamilySharesItsFirstMembersKernels) {
  const auto engine = make_engine();
  const auto key_for = [&](const char* arch) {
    const CompileTarget destination(*engine, arch);
    const Problem problem = parse("transpose_copy dtype=bf16 m=256 n=256").closed();
    const Variant variant = problem.op->classify(problem, destination.target);
    return TranslationUnit(instantiate({problem.op, variant, {}}, destination.target), destination.target,
                           *destination.compiler)
        .key;
  };
  for (const char* arch : {"sm_100a", "sm_100f", "sm_103", "sm_103a"})
    EXPECT_EQ(key_for(arch), key_for("sm_100")) << arch;
  for (const char* arch : {"sm_120f", "sm_121"}) EXPECT_EQ(key_for(arch), key_for("sm_120")) << arch;
  EXPECT_NE(key_for("sm_101"), key_for("sm_100"));
  EXPECT_NE(key_for("sm_120"), key_for("sm_100"));
}

std::string compile_for(const std::string& arch) {
  const auto engine = make_engine();
  const CompileTarget destination(*engine, arch);
  const Problem problem = parse("transpose_copy dtype=bf16 m=256 n=256").closed();
  const Instance instance =
      instantiate({problem.op, problem.op->classify(problem, destination.target), {}}, destination.target);
  return destination.compiler->compile(TranslationUnit(instance, destination.target, *destination.compiler).source,
                                       destination.target);
}

TEST(Nvrtc, EmitsTheSameMachineCodeEveryTime) {
  std::string code;
  NEED("nvrtc", code = compile_for("sm_80"));
  EXPECT_TRUE(code.starts_with("\177ELF"));
  EXPECT_EQ(code, compile_for("sm_80"));
  EXPECT_TRUE(fails_with([] { compile_for("sm_999"); }, {"unavailable", "does not know sm_999", "sm_90"}));
  EXPECT_TRUE(fails_with([] { compile_for("sm_75"); }, {"unavailable", "sm_80 or later"}));
  EXPECT_TRUE(fails_with([] { compile_for("sm_ninety"); }, {"invalid_argument", "sm_90a"}));
}

TEST(Nvrtc, StoresWholeVectors) {
  for (const std::string problem :
       {"transpose_copy dtype=bf16 m=8191 n=8193", "transpose_add dtype=bf16 m=8191 n=8193",
        "copy dtype=bf16 m=8191 n=8193", "transpose_copy dtype=bf16 m=8192 n=8192 num_warps=8 num_stages=1"}) {
    std::string about;
    NEED("nvrtc", about = rt::report::explain(rt::Problem::parse(problem), "sm_90a"));
    EXPECT_NE(about.find("st.global.v4.u32"), std::string::npos) << problem;
    EXPECT_EQ(about.find("st.global.u32"), std::string::npos) << problem;
    EXPECT_EQ(about.find("st.global.b32"), std::string::npos) << problem;
  }
}

TEST(Geometry, ARowThatFitsInABlockIsReadOnceOnAGpuWithNoClusters) {
  const Target target = cuda_target("sm_80");
  for (const char* const sizes : {"m=1", "m=100", "m=8192", "m=8192 block_n=256"}) {
    const Problem problem = parse(cat("hadamard_quantize dtype=bf16 width=128 n=17408 ", sizes)).closed();
    const Instance instance = instantiate({problem.op, problem.op->classify(problem, target), problem.config}, target);
    EXPECT_PRED2(has, instance.name, "_block_");
  }
}

TEST(Geometry, AShortHeadIsReadOnceEvenIfItIsUnaligned) {
  const Target target = cuda_target("sm_90a");
  const Problem problem = parse("rms_norm_quantize dtype=bf16 m=8192 heads=4 n=72").closed();
  EXPECT_PRED2(has, instantiate({problem.op, problem.op->classify(problem, target), {}}, target).name, "_block_");
}

TEST(Geometry, TheConfigThatAKernelReportsGivesThatKernelAgain) {
  Random random(1);
  for (const Target& target : {cuda_target("sm_80"), cuda_target("sm_90a"), hip_target("gfx942")}) {
    for (const Op* op : builtin_ops()) {
      for (const std::string& sample : op->samples()) {
        for (const Problem& problem : examples_of(open_sample(*op, sample), target)) {
          const auto up_to = [&](int exponent) { return 1 << random.between(0, exponent); };
          const Config config{up_to(6), up_to(9), up_to(5), up_to(2), up_to(3)};
          const Variant variant = op->classify(problem, target);
          const Instance first = instantiate({op, variant, config}, target);
          ASSERT_EQ(instantiate({op, variant, first.config}, target).source, first.source) << to_text(config);
        }
      }
    }
  }
}

/// A slice without a warp would never be computed, and its block would never end.
TEST(Geometry, EverySliceOfAMatrixHasAWarp) {
  Random random(2);
  for (const Target& target : {cuda_target("sm_89"), hip_target("gfx942"), hip_target("gfx1100")}) {
    for (int round = 0; round < 2000; ++round) {
      constexpr int orders[] = {20, 28, 44, 60, 108, 140, 228};
      const i64 width = i64{orders[random.between(0, 6)]} << random.between(0, 7);
      const auto up_to = [&](int exponent) { return round % 2 << random.between(0, exponent); };
      const Config config{0, 32 * up_to(7), up_to(5)};
      const Problem problem = parse(cat(random.one_in(2) ? "hadamard_quantize" : "act_and_mul",
                                        " dtype=bf16 m=", 1 << random.between(0, 12), " width=", width,
                                        " n=", width * random.between(1, 9)))
                                  .closed();
      const Op& op = *problem.op;
      const Variant variant = op.sized(op.classify(problem, target), problem).value_or(op.classify(problem, target));
      const Instance instance = instantiate({&op, variant, config}, target);
      const auto constant = [&](std::string_view name) {
        const std::string start = cat("int ", name, " = ");
        return std::stoi(instance.source.substr(instance.source.find(start) + start.size()));
      };
      const int threads = constant("block_threads") != 0 ? constant("block_threads") : constant("most_threads");
      ASSERT_LE(constant("slices") * target.wave_size, threads) << instance.name << ' ' << to_text(config);
      ASSERT_EQ(instantiate({&op, variant, instance.config}, target).source, instance.source) << instance.name;
    }
  }
}

/// The kernel's divisions are exact only up to the largest of these areas.
TEST(Geometry, AThinTileHas8To32KiBHoweverLopsidedItsConfig) {
  const Target target = cuda_target("sm_90a");
  for (const int size : {1, 2, 4, 8}) {
    const Problem problem = parse(cat("transpose_copy m=3 n=1000003 dtype=", bytes_type(size))).closed();
    const Variant variant = problem.op->classify(problem, target);
    for (int rows = 1; rows <= 4096; rows *= 2) {
      for (int cols = 1; cols <= 4096; cols *= 2) {
        const Config fitted = instantiate({problem.op, variant, {rows, cols}}, target).config;
        const int bytes = fitted.block_m * fitted.block_n * size;
        ASSERT_TRUE(bytes >= 8 << 10 && bytes <= 32 << 10) << to_text(fitted) << " of " << size << "-byte elements";
        ASSERT_EQ(to_text(instantiate({problem.op, variant, fitted}, target).config), to_text(fitted));
      }
    }
  }
}

TEST(Hiprtc, UsesEachTargetsWaveSizeAndRefusesUnknownTargets) {
  std::string code;
  NEED("hiprtc", code = compile_for("gfx942:sramecc+:xnack-"));
  EXPECT_EQ(code, compile_for("gfx942"));
  EXPECT_EQ(code_object_number(code, ".wavefront_size"), 64);
  EXPECT_EQ(code_object_number(compile_for("gfx1201"), ".wavefront_size"), 32);
  EXPECT_TRUE(fails_with([] { compile_for("gfx9ff"); }, {"unavailable", "does not know gfx9ff", "gfx90a"}));
  EXPECT_TRUE(fails_with([] { compile_for("gfx"); }, {"invalid_argument", "gfx90a"}));
}

TEST(Hiprtc, OptionsThatRocmTakesFromTheEnvironmentChangeTheKey) {
  NEED("hiprtc", CompileTarget(*make_engine(), "gfx942").compiler->version());
  const TemporaryFolder scratch;
  write(scratch / "manifest", "copy dtype=u8 n=16 layout=strided");
  for (const auto& [options, compiled] : {std::pair{"-fgpu-flush-denormals-to-zero", 1}, {"", 1}, {"", 0}}) {
    const TemporaryFolder bundle;
    const Outcome outcome =
        run_rtk({"precompile", scratch / "manifest", "--target", "gfx942", "--out", bundle.path(), "--json"},
                {{"RTK_CACHE_DIR", scratch / "cache"}, {"HIPRTC_COMPILE_OPTIONS_APPEND", options}});
    EXPECT_PRED2(has, outcome.out, cat("\"compiled\": ", compiled)) << outcome;
  }
}

TEST(Hiprtc, ConvertsToFp8InHardwareOnlyWhereTheEncodingIsTheGpus) {
  const auto in_hardware = [](const std::string& arch, const std::string& type) {
    const std::string about =
        rt::report::explain(rt::Problem::parse("quantize dtype=bf16 m=64 n=128 out=" + type), arch);
    return about.find("v_cvt_pk_fp8_f32") != std::string::npos || about.find("v_cvt_pk_bf8_f32") != std::string::npos;
  };
  NEED("hiprtc", CompileTarget(*make_engine(), "gfx942").compiler->version());
  EXPECT_TRUE(in_hardware("gfx942", "e4m3fnuz"));
  EXPECT_TRUE(in_hardware("gfx1201", "e5m2"));
  EXPECT_FALSE(in_hardware("gfx942", "e4m3"));
  EXPECT_FALSE(in_hardware("gfx1201", "e5m2fnuz"));
  EXPECT_FALSE(in_hardware("gfx90a", "e4m3fnuz"));
}

TEST(Hiprtc, CompilesForGfx950WhereItKnowsIt) {
  std::string code;
  NEED("gfx950", code = compile_for("gfx950"));
  EXPECT_EQ(code_object_number(code, ".wavefront_size"), 64);
}

}  // namespace
}  // namespace test
