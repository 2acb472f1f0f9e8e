// Tuning records and bundles: how they are made, found, merged, shipped and distrusted.
#include <unistd.h>

#include <filesystem>

#include "api/process.h"
#include "base/files.h"
#include "engine/warm_up.h"
#include "measure/autotune.h"
#include "measure/timer.h"
#include "ops/ops.h"
#include "rt/rtkernels.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

namespace fs = std::filesystem;

const char* const small = "transpose_copy dtype=bf16 m=256 n=128";

TuningRecord record_of(const std::string& text, const std::string& config, const Target& target) {
  const Problem problem = parse(text).closed();
  return {cat(problem), problem, problem.op->revision, target.model, target.arch, config, parse_config(config)};
}

TEST(Tuner, KeepsTheDefaultUnlessItIsBeatenByMoreThanTheNoise) {
  EXPECT_TRUE(is_clearly_faster({97, 97, 97.2, 96.8, 150}, {100, 100.2, 99.8, 100, 100}));
  EXPECT_FALSE(is_clearly_faster({97, 93, 101, 95, 99}, {100, 100, 100, 100, 100}));
  EXPECT_FALSE(is_clearly_faster({97, 97, 97, 97, 97}, {100, 96, 104, 98, 102}));
  EXPECT_FALSE(is_clearly_faster({99.5, 99.5, 99.5}, {100, 100, 100}));
}

TEST(TuningKey, ChangesWithEveryOptionOfEveryOp) {
  for (const Op* op : builtin_ops()) {
    const std::vector records{record_of(cat(op->name, ' ', op->samples().front()), "", {})};
    for (int at = 0; at < std::ssize(op->fields); ++at) {
      Problem other = records[0].problem;
      other[at] ^= 1;
      // One says only what data to measure on. The other changes the variant wherever it changes the kernel.
      const bool only_for_measuring = op->fields[at].name == "uneven" || op->fields[at].name == "inv_scale";
      EXPECT_EQ(nearest(records, other) != nullptr, op->fields[at].kind == Field::Kind::size || only_for_measuring)
          << op->name << ' ' << op->fields[at].name;
    }
  }
}

TEST(TuningFile, ConcurrentMergesLoseNothing) {
  const TemporaryFolder scratch;
  std::vector<pid_t> children(8);
  for (int rank = 0; pid_t& child : children) {
    ++rank;
    child = fork();
    ASSERT_GE(child, 0);
    if (child != 0) continue;
    for (int n = 1; n <= 5; ++n) {
      merge_tuning(scratch / "t.json", {record_of(cat("transpose_copy dtype=u8 m=", rank, " n=", n), "", {})},
                   builtin_ops());
    }
    _exit(0);
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(read_tuning(scratch / "t.json", builtin_ops()).size(), 40);
}

TEST(TuningFile, AMergeReplacesOnlyTheSameProblemOnTheSameGpu) {
  const TemporaryFolder scratch;
  const auto merge = [&](const char* model, const char* arch, const char* config) {
    merge_tuning(scratch / "t.json", {record_of(small, config, {.arch = arch, .model = model})}, builtin_ops());
    return read_tuning(scratch / "t.json", builtin_ops());
  };
  merge("AMD Radeon Graphics", "gfx942", "block_m=32");
  EXPECT_EQ(merge("AMD Radeon Graphics", "gfx942", "block_m=64").at(0).config.block_m, 64);
  EXPECT_EQ(merge("AMD Instinct MI300X", "gfx942", "").size(), 2);
  EXPECT_EQ(merge("AMD Radeon Graphics", "gfx1100", "").size(), 3);  // Many GPUs give this one name.
}

TEST(TuningFile, WhatOnlyALaterVersionUnderstandsIsKeptAndNotUsed) {
  const TemporaryFolder scratch;
  const std::string file = scratch / "t.json";
  const auto write_by = [&](const std::string& version) {
    write(file,
          cat(R"({"format": "rtkernels-tuning", "version": 1, "records": [{"problem": "softmax n=8", "revision": 1,
        "device": "H200", "arch": "sm_90", "config": "block_k=4", "library": ")",
              version, "\"}]}"));
  };
  write_by(rt::version());
  EXPECT_TRUE(fails_with([&] { read_tuning(file, builtin_ops()); }, {"t.json: record 1", "softmax"}));
  write_by("1.100.0");
  merge_tuning(file, {record_of(small, "", {.model = "Z"})}, builtin_ops());
  const TuningRecord kept = read_tuning(file, builtin_ops()).at(0);
  EXPECT_TRUE(kept.problem.op == nullptr && kept.config_text == "block_k=4" && kept.arch == "sm_90a");
}

/// The CPU's memory and clock, with a compiler that is missing.
struct NoCompiler final : Executor {
  NoCompiler(Executor& real, Compiler& missing) : real(real), missing(missing) {}

  Device device() const override { return real.device(); }
  const Target& target() const override { return real.target(); }
  Compiler& compiler() override { return missing; }
  Function load(const std::string& /*binary*/, const Instance& /*instance*/) override { return {}; }
  void launch(const Function& /*function*/, const Plan& /*plan*/, const Launch& /*options*/) override { FAIL(); }
  std::unique_ptr<Harness> harness() override { return real.harness(); }
  std::unique_ptr<Transport> transport() override { return real.transport(); }

  Executor& real;
  Compiler& missing;
};

TEST(Ceiling, IsMeasuredWithNoCompiler) {
  const ScopedSettings scoped([](Settings& settings) { settings.nvrtc_path = "/absent"; });
  const std::unique_ptr<Engine> engine = make_engine();
  NoCompiler bare(engine->executor(Device::cpu()), *CompileTarget(*engine, "sm_90a").compiler);
  EXPECT_GT(Timer(*engine, bare, parse(small).closed()).ceiling(baseline_op(), 0, 1), 0);
}

class Tuning : public OnSite {
 protected:
  void record(const TuningRecord& record) { merge_tuning(file, {record}, builtin_ops()); }

  /// In a process that has just started.
  int block_m_of(const std::string& problem) const {
    const std::unique_ptr<Engine> fresh = make_engine();
    Executor& executor = fresh->executor(device());
    const ContextScope context(executor);
    return fresh->kernel_for(parse(problem).closed(), executor, context.id()).config.block_m;
  }

  void make_bundle() { precompile(engine(), {parse(small)}, {GetParam()}, bundle); }

  TemporaryFolder scratch;
  std::string file = scratch / "tuning.json";
  std::string bundle = scratch / "bundle";
  ScopedSettings scoped{[this](Settings& settings) { settings.tuning_file = file; }};
};

TEST_P(Tuning, RecordsAWinnerThatIsLoadedAndThatLaterProcessesUse) {
  const char* const problem = "transpose_add dtype=f32 m=512 n=256";
  const TuneOutcome outcome = autotune(engine(), parse(problem), device(), {1});
  EXPECT_GE(outcome.tried, 1);
  EXPECT_GT(outcome.best_us, 0);
  const std::vector<TuningRecord> records = read_tuning(file, builtin_ops());
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(records[0].problem_text, problem);
  EXPECT_EQ(records[0].model, target().model);
  EXPECT_EQ(records[0].config, outcome.is_default ? Config{} : outcome.config);
  EXPECT_EQ(block_m_of(problem), outcome.config.block_m);

  // One launch, and so one addition to the caller's data.
  engine().gate().close();
  const u64 launches = engine().stats().launches;
  EXPECT_TRUE(matches(problem));
  EXPECT_EQ(engine().stats().launches, launches + 1);
  EXPECT_EQ(engine().stats().fallbacks, 0);
}

TEST_P(Tuning, ANarrowedSearchLeavesOtherCallsAlone) {
  record(record_of(small, "block_m=32", target()));
  EXPECT_EQ(autotune(engine(), parse(cat(small, " block_m=16")), device(), {0.1}).config.block_m, 16);
  EXPECT_EQ(block_m_of(small), 32);
}

TEST_P(Tuning, ATunedCallAndOneThatNamesItsConfigAreBothInTheManifest) {
  const std::string config = "block_m=32";
  record(record_of(small, config, target()));
  EXPECT_TRUE(matches(cat(small, ' ', config)));
  EXPECT_TRUE(matches(small));
  EXPECT_EQ(engine().used().size(), 2);
}

TEST_P(Tuning, AFileThatIsNamedWhileFrozenCountsAfterwards) {
  const auto block_m = [&] {
    const ContextScope context(executor());
    return engine().kernel_for(parse(small).closed(), executor(), context.id()).config.block_m;
  };
  ASSERT_NE(block_m(), 16);
  engine().gate().close();
  record(record_of(small, "block_m=16", target()));
  engine().tuning_files_changed();
  engine().unfreeze();
  EXPECT_EQ(block_m(), 16);
}

TEST_P(Tuning, AFileInACacheFolderThatIsNotTrustedIsNotRead) {
  record(record_of(small, "block_m=16", target()));
  edit_settings([&](Settings& settings) {
    settings.tuning_file = "";
    settings.cache_dir = scratch.path();
  });
  EXPECT_EQ(block_m_of(small), 16);
  fs::permissions(scratch.path(), fs::perms::all);
  EXPECT_NE(block_m_of(small), 16);
  fs::permissions(scratch / cat("user-", geteuid()), fs::perms::all);
  EXPECT_TRUE(fails_with([&] { autotune(engine(), parse(small), device(), {1}); }, {"io: ", "private folder"}));
}

TEST_P(Tuning, NeverStartsInsideACall) {
  EXPECT_TRUE(matches("transpose_add dtype=f32 m=512 n=256"));
  EXPECT_EQ(engine().stats().launches, 1);
  EXPECT_FALSE(exists(file));
}

TEST_P(Tuning, RefusesWhatItCannotTuneBeforeSearching) {
  const auto tune = [&](const char* problem, double seconds) {
    return [=, this] { autotune(engine(), parse(problem), device(), {seconds}); };
  };
  EXPECT_TRUE(fails_with(tune("transpose_copy dtype=u8 m=8", 1), {"invalid_argument", "n is missing"}));
  EXPECT_TRUE(fails_with(tune("transpose_copy dtype=u8 m=8 n=0", 1), {"invalid_argument", "empty"}));
  EXPECT_TRUE(fails_with(tune(small, -1), {"invalid_argument", "budget"}));
  write(file, "");
  edit_settings([&](Settings& settings) { settings.tuning_file = file + "/below-a-file.json"; });
  EXPECT_TRUE(fails_with(tune(small, 1), {"io: ", "below-a-file.json"}));
  EXPECT_EQ(engine().stats().launches, 0);
}

TEST_P(Tuning, LookupGoesExactThenNearestThenDefault) {
  const auto sized = [](const char* dtype, int m) { return cat("transpose_copy dtype=", dtype, " m=", m, " n=4096"); };
  const int untuned = block_m_of(sized("f16", 4096));
  ASSERT_GT(untuned, 32);
  record(record_of(sized("bf16", 4096), "block_m=32", target()));
  record(record_of(sized("bf16", 65536), "block_m=16", target()));
  record(record_of(sized("f16", 4096), "block_m=16", {.arch = target().arch, .model = "another GPU"}));
  record(record_of(sized("bf16", 4096) + " layout=unaligned", "block_m=16", target()));
  TuningRecord retired = record_of(sized("f16", 4096), "block_m=16", target());
  ++retired.revision;
  record(retired);

  const std::tuple<std::string, int, const char*> cases[] = {{sized("bf16", 4096), 32, "exact"},
                                                             {sized("bf16", 8192), 32, "nearest"},
                                                             {sized("bf16", 32768), 16, "nearest"},
                                                             {sized("bf16", 4096) + " block_m=16", 16, "explicit"},
                                                             {sized("f16", 4096), untuned, "default"}};
  for (const auto& [problem, block_m, origin] : cases) {
    EXPECT_EQ(block_m_of(problem), block_m) << problem;
    EXPECT_PRED2(has, rt::report::explain(rt::Problem::parse(problem), GetParam()), cat("\"origin\": \"", origin));
  }
}

TEST_P(Tuning, WarmUpLoadsTunedKernels) {
  record(record_of(small, "block_m=32", target()));
  warm_up(engine(), {parse(small)}, device());
  engine().gate().close();
  const ContextScope context(executor());
  EXPECT_EQ(engine().kernel_for(parse(small).closed(), executor(), context.id()).config.block_m, 32);
}

TEST_P(Tuning, ADamagedFileIsReportedAndLeftAlone) {
  record(record_of(small, "block_m=32", target()));
  const std::string cut = contents(file).substr(0, contents(file).size() - 8);
  write(file, cut);
  const Warnings warnings;
  EXPECT_TRUE(matches(small));
  EXPECT_TRUE(matches("transpose_add dtype=f32 m=512 n=256"));
  EXPECT_EQ(warnings.lines.size(), 1);
  EXPECT_TRUE(fails_with([&] { autotune(engine(), parse(small), device(), {1}); }, {file, "JSON"}));
  EXPECT_TRUE(fails_with([&] { warm_up(engine(), {parse(small)}, device()); }, {file}));
  EXPECT_TRUE(fails_with([&] { make_bundle(); }, {file}));
  EXPECT_EQ(contents(file), cut);
}

TEST_P(Tuning, ABundleServesItsTunedConfigsWithNoCompilerAndNoDisk) {
  record(record_of(small, "block_m=32", target()));
  write(scratch / "manifest", "transpose_copy dtype=bf16\n");
  const std::string arch = target().is_gpu() ? target().arch : "cpu";
  const Outcome built = run_rtk({"precompile", scratch / "manifest", "--target", arch, "--out", bundle},
                                {{"RTK_CUDA_DRIVER_PATH", "/absent"}});
  ASSERT_EQ(built.status, 0) << built;
  const Environment bare{{"RTK_BUNDLE", bundle},
                         {"RTK_TUNING_FILE", ""},
                         {"RTK_CACHE_DIR", scratch / "manifest/cache"},
                         {"RTK_NVRTC_PATH", "/absent"}};
  const auto run = [&](const char* problem) {
    return run_rtk({"run", problem, "--device", GetParam(), "--json"}, bare);
  };
  for (const char* problem : {small, "transpose_copy dtype=bf16 m=1001 n=77 layout=strided"}) {
    const Outcome outcome = run(problem);
    EXPECT_TRUE(outcome.status == 0 && has(outcome.out, "\"compiled\": 0")) << outcome;
    EXPECT_TRUE(problem != small || has(outcome.out, "block_m=32")) << outcome;
  }
  const Outcome warmed = run_rtk({"warm", scratch / "manifest", "--device", GetParam(), "--json"}, bare);
  EXPECT_TRUE(warmed.status == 0 && has(warmed.out, "\"compiled\": 0") && warmed.err.empty()) << warmed;
  if (!target().is_gpu()) return;
  const Outcome missing = run("transpose_add dtype=f32 m=64 n=64");
  EXPECT_TRUE(missing.status == 1 && has(missing.err, bundle) && has(missing.err, "transpose_add")) << missing;
}

TEST_P(Tuning, AddingToABundleKeepsWhatItHad) {
  const char* const second = "transpose_add dtype=f32 m=512 n=256";
  edit_settings([&](Settings& settings) { settings.bundle = bundle; });
  make_bundle();
  fs::remove(bundle + "/index.json");
  precompile(engine(), {parse(second)}, {GetParam()}, bundle);
  EXPECT_EQ(contents(Bundle::manifest_path(bundle)), cat(small, '\n', second, '\n'));
  edit_settings([&](Settings& settings) { settings.cache_dir = scratch / "cache"; });
  EXPECT_EQ(warm_up(*make_engine(), {parse(small), parse(second)}, device()).compiled, 0);
}

TEST_P(Tuning, ADamagedBundleIsReportedAndNeitherTrustedNorOverwritten) {
  make_bundle();
  edit_settings([&](Settings& settings) { settings.bundle = bundle; });
  for (const FileInfo& part : list_files(bundle)) {
    if (!part.name.ends_with(".rtk") && !part.name.ends_with(".json")) continue;
    const std::string path = cat(bundle, '/', part.name);
    const std::string sound = contents(path);
    write(path, sound.substr(0, sound.size() / 2));
    EXPECT_TRUE(fails_with([&] { warm_up(*make_engine(), {parse(small)}, device()); }, {path}));
    EXPECT_TRUE(fails_with([&] { make_bundle(); }, {path}));
    Site serving;
    serving.open(GetParam());
    EXPECT_TRUE(serving.matches(small));
    EXPECT_EQ(contents(path).size(), sound.size() / 2);
    write(path, sound);
  }
  fs::remove_all(bundle);
  EXPECT_TRUE(fails_with([&] { warm_up(*make_engine(), {parse(small)}, device()); }, {"io: ", bundle}));
}

std::vector<std::string> sites() { return {"cpu", "cuda"}; }
RUN_ON(Tuning, sites());

}  // namespace
}  // namespace test
