// Users' templates, and through them the emulator's own checks: planted faults must be caught.
#include <rt/rtkernels.h>

#include "api/process.h"
#include "engine/warm_up.h"
#include "ops/user/op.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr std::string_view axpy_gpu = R"(
namespace rt::device {
template <typename Spec>
RT_FN void NAME(const typename Spec::Params& p) {
  for (i64 i = i64{block_index()} * Spec::block_n + thread_index(); i < min<i64>(p.n, (block_index() + 1L) * Spec::block_n); i += Spec::threads) {
    p.y[i] = narrow<typename Spec::dtype>(widen(p.y[i]) + p.alpha * Spec::times * widen(p.x[i]));
  }
}
})";

constexpr std::string_view axpy_cpu = R"(
namespace rt::device {
template <typename Spec>
RT_FN void NAME(const typename Spec::Params& p, i64 task) {
  for (i64 i = task * Spec::block_n; i < min<i64>(p.n, (task + 1) * Spec::block_n); ++i) {
    p.y[i] = narrow<typename Spec::dtype>(widen(p.y[i]) + p.alpha * Spec::times * widen(p.x[i]));
  }
}
})";

rt::TemplateSpec axpy(const std::string& name) {
  return {.name = name,
          .gpu_source = cat("#define NAME ", name, axpy_gpu),
          .cpu_source = cat("#define NAME ", name, axpy_cpu),
          .arguments = {"x: in dtype[n]", "alpha: f32 = 0.5", "y: inout dtype[n]", "times: const"},
          .space = {{.block_n = 64, .num_warps = 1}, {.block_n = 4096, .num_warps = 8}},
          .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice.tiles("n", "block_n")}; }};
}

class Templates : public OnSite {};

TEST_P(Templates, TakeTheirArgumentsByNameAndMayGoWithoutATensor) {
  rt::TemplateSpec spec = axpy("axpy_by_name_" + GetParam());
  spec.arguments.emplace_back("unused: in f32[k] optional");
  const rt::Template scaled(spec);
  const Array x(executor(), DType::f32, {9}, 1), before(executor(), DType::f32, {9}, 2);
  Array y(executor(), DType::f32, {9}, 2);
  scaled.launch({{"times", 2}, {"y", y.tensor}, {"x", x.tensor}, {"alpha", 0.5F}}, y.launch());
  EXPECT_EQ(y.download()[8], static_cast<float>(before[8] + x[8]));
  scaled.launch({x.tensor, -0.5F, y.tensor, 0, Tensor{}}, y.launch());
  EXPECT_TRUE(fails_with([&] { scaled.launch({{"x", x.tensor}, {"beta", 1}}); }, {"'beta' is no argument's name"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({{"x", x.tensor}, {"x", x.tensor}}); }, {"'x' is given twice"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({{"x", x.tensor}, {"y", y.tensor}}); }, {"alpha is missing"}));
}

TEST_P(Templates, GetTheCacheTheTunerManifestsBundlesAndFreeze) {
  const TemporaryFolder folder;
  const ScopedSettings settings([&](Settings& edit) { edit.tuning_file = folder / "tuning.json"; });
  const std::string name = "axpy_" + GetParam();
  const rt::Template scaled(axpy(name));
  write(folder / "manifest", cat("user.", name, " dtype=float32 times=2\n"));
  const std::vector<rt::Problem> manifest = rt::read_manifest(folder / "manifest");
  rt::warm_up(manifest, device());
  EXPECT_EQ(rt::autotune(rt::Problem::parse(manifest[0].text() + " n=4000000"), device(), {.seconds = 60}).tried, 2);
  rt::precompile(manifest, {device().text()}, folder / "bundle");
  EXPECT_NE(contents(folder / "bundle/index.json").find("user_" + name), std::string::npos);
  EXPECT_NE(contents(folder / "bundle/tuning.json").find("user." + name), std::string::npos);

  const Array x(executor(), DType::f32, {10'001}, 1);
  Array y(executor(), DType::f32, {10'001}, 2), before(executor(), DType::f32, {10'001}, 2);
  const u64 loads = rt::stats().loads;
  rt::freeze();
  scaled.launch({x.tensor, 0.25F, y.tensor, 2}, y.launch());
  EXPECT_TRUE(fails_with([&] { scaled.launch({x.tensor, 0.25F, y.tensor, 3}); },
                         {"frozen", cat("user.", name, " dtype=f32 n=10001 times=3")}));
  rt::unfreeze();
  EXPECT_EQ(rt::stats().loads, loads);
  y.download();
  for (i64 at = 0; at < y.size(); ++at) ASSERT_EQ(y[at], static_cast<float>(before[at] + 0.5 * x[at]));
}

TEST_P(Templates, ACompileErrorShowsTheUsersFileAndLine) {
  rt::TemplateSpec spec = axpy("broken_" + GetParam());
  spec.file = "kernels/my kernel.cu";
  spec.gpu_source = spec.cpu_source = "#include \"common/convert.h\"\n\nint fine;\nnot_a_type wrong;\n";
  const Array x(executor(), DType::f32, {8}), y(executor(), DType::f32, {8});
  const std::string error = error_of([&] { rt::Template(spec).launch({x.tensor, 1.0F, y.tensor, 1}); });
  EXPECT_TRUE(error.starts_with("compile")) << error;
  EXPECT_NE(error.find(device().kind == DeviceKind::cuda ? "kernels/my kernel.cu(4)" : "kernels/my kernel.cu:4"),
            std::string::npos)
      << error;
}

RUN_ON(Templates, real_sites);

TEST(TemplateArguments, AreCheckedBeforeTheLaunch) {
  const rt::Template scaled(axpy("checked"));
  std::array<float, 16> memory{};
  const Tensor x{memory.data(), DType::f32, {4}, Device::cpu()}, y{&memory[8], DType::f32, {4}, Device::cpu()};
  const u64 launches = rt::stats().launches;
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0F, y}); },
                         {"user.checked", "3 arguments", "takes 4 (x, alpha, y, times)"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0, y, 1}); }, {"alpha is f64 (8 bytes)", "f32 (4 bytes)"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({1, 1.0F, y, 1}); }, {"x should be a tensor"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0F, y, -1}); }, {"times should be from 0"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0F, Tensor{&memory[8], DType::f16, {5}, Device::cpu()}, 1}); },
                         {"y is f16[5]", "f32[4]"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0F, Tensor{&memory[8], DType::f32, {4}, {2}, Device::cpu()}, 1}); },
                         {"y has strides [2]"}));
  EXPECT_TRUE(fails_with([&] { scaled.launch({x, 1.0F, x, 1}); }, {"y overlaps x"}));
  EXPECT_EQ(rt::stats().launches, launches);

  EXPECT_TRUE(fails_with([] { rt::Template(axpy("checked")); }, {"already registered"}));
  EXPECT_TRUE(fails_with([] { rt::Template(axpy("Checked")); }, {"lower-case"}));
  for (const auto& [argument, cause] : {std::pair{"z inout f32[n]", "name: kind"},
                                        {"z: inuot f32[n]", "did you mean 'inout'"},
                                        {"x: f32", "already"},
                                        {"z: load f32[n] tile=blocks", "should be a number"},
                                        {"block_n: i32", "reserved"}}) {
    rt::TemplateSpec spec = axpy("declared");
    spec.arguments.emplace_back(argument);
    EXPECT_TRUE(fails_with([&] { rt::Template{spec}; }, {argument, cause}));
  }
}

TEST(TemplateArguments, ASizeOfZeroSkipsTheLaunchOnlyIfNoOutputIsLeft) {
  const rt::Template count(
      {.name = "count",
       .cpu_source = "template <typename S> void count(const typename S::Params& p, long row) { p.y[row] = p.n; }",
       .arguments = {"x: in f32[m, n]", "y: out i32[m]"},
       .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["m"]}; }});
  std::array y{7, 7};
  for (const i64 m : {0, 2}) {
    count.launch(
        {Tensor{nullptr, DType::f32, {m, 0}, Device::cpu()}, Tensor{y.data(), DType::i32, {m}, Device::cpu()}});
    EXPECT_EQ(y[1], m == 0 ? 7 : 0);
  }
}

TEST(TemplateArguments, NoRowsLeaveAnAccumulatorAloneAndStillCountInTheManifest) {
  const rt::Template tally(
      {.name = "tally",
       .cpu_source = "template <typename S> void tally(const typename S::Params& p, long) { ++*p.sum; }",
       .arguments = {"x: in i32[m]", "sum: inout i32[1]"},
       .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["m"]}; }});
  alignas(16) int x = 0;
  alignas(16) int sum = 0;
  const auto call = [&](i64 m) {
    tally.launch({Tensor{&x, DType::i32, {m}, Device::cpu()}, Tensor{&sum, DType::i32, {1}, Device::cpu()}});
  };
  call(0);
  EXPECT_EQ(sum, 0);
  call(1);
  EXPECT_EQ(sum, 1);
  const rt::WarmUpResult warmed = rt::warm_up({rt::Problem::parse("user.tally m=0")}, Device::cpu());
  EXPECT_EQ(warmed.compiled + warmed.cached, 2) << "the aligned kernel and the general one";
}

TEST(Tuner, TakesTheFastestConfigThatIsRight) {
  const TemporaryFolder folder;
  const ScopedSettings settings([&](Settings& edit) { edit.tuning_file = folder / "tuning.json"; });
  // The time is in proportion to block_n, and the least gives the wrong result.
  const rt::Template dawdle({.name = "dawdle",
                             .cpu_source = R"(extern "C" int usleep(unsigned);
                             template <typename S> void dawdle(const typename S::Params& p, long) {
                               usleep(30 * S::block_n);
                               p.y[0] = S::block_n == 1 ? 5 : 6;
                             })",
                             .arguments = {"y: out i32[n]"},
                             .space = {{.block_n = 1024}, {.block_n = 1}, {.block_n = 512}, {.block_n = 32}},
                             .geometry = [](const rt::Choice&) { return rt::Geometry{1}; }});
  const Warnings warnings;
  const rt::TuneResult result =
      rt::autotune(rt::Problem::parse("user.dawdle n=50000000"), Device::cpu(), {.seconds = 60});
  EXPECT_TRUE(result.config.starts_with("block_n=32 ")) << result.config;
  EXPECT_LT(result.best_us, result.default_us / 2);
  EXPECT_EQ(result.tried, 3);
  ASSERT_EQ(warnings.lines.size(), 1);
  EXPECT_NE(warnings.lines[0].find("block_n=1 num_warps"), std::string::npos) << warnings.lines[0];
}

class PlantedFaults : public OnSite {
 protected:
  /// Runs one block of 128 threads with 512 bytes of shared memory. `t` is the thread, and `p.out` has 128 words.
  std::string run(const std::string& body) {
    const auto geometry = [](void*, const rt_choice*, rt_geometry* made) -> const char* {
      return *made = {1, 512}, nullptr;
    };
    const auto& op = ops_.emplace_back(make_user_op(
        {.name = "planted",
         .gpu_source =
             cat("namespace rt::device { template <typename Spec> RT_FN void planted(const typename Spec::Params& p) {"
                 "const u32 t = thread_index(); const auto word = [](u32 i) { return Shared{4 * i}; };",
                 body, "} }"),
         .arguments = "out: out i32[128]",
         .space = {{.num_warps = 128 / target().wave_size}},
         .geometry = geometry}));
    const Array out(executor(), DType::i32, {128});
    return error_of([&] { engine().run({{op.get()}, {out}}, {}); });
  }

  testing::AssertionResult caught(const std::string& body, std::string_view fault) {
    const std::string error = run(body);
    return error.find(fault) != std::string::npos ? testing::AssertionSuccess() : testing::AssertionFailure() << error;
  }

  std::vector<std::unique_ptr<UserOp>> ops_;
};

TEST_P(PlantedFaults, AreCaughtByTheEmulator) {
  const auto swap = [](std::string_view barrier) {
    return cat("word(t).store(t);", barrier, "store(p.out + t, word(127 - t).template load<i32>());");
  };
  EXPECT_EQ(run(swap("block_barrier();")), "no error");
  EXPECT_TRUE(caught(swap(""), "race on shared memory"));
  EXPECT_TRUE(caught(swap("wave_barrier();"), "race on shared memory"));
  EXPECT_TRUE(caught("if (t != 5) shuffle_xor(t, 1);", "deadlock"));
  EXPECT_TRUE(caught("shuffle_xor(t, t == 5 ? 2 : 1);", "diverged at a shuffle"));
  EXPECT_TRUE(caught("if (t < 64) block_barrier();", "deadlock"));
  EXPECT_TRUE(caught("word(t + 1).store(t);", "shared-memory overrun"));
  EXPECT_TRUE(caught("store(p.out + t + 1, 0);", "a write of 4 bytes outside"));
  EXPECT_TRUE(caught("if (t == 0) { word(0).copy_async(p.out); commit_copies(); word(0).template load<u32>(); }",
                     "not been waited for"));
  EXPECT_EQ(run("shuffle_xor(t, 32);") == "no error", target().wave_size == 64);
}

RUN_ON(PlantedFaults, (std::vector<std::string>{"emulated32", "emulated64"}));

}  // namespace
}  // namespace test
