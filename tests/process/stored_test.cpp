// The manifests, tuning files and bundle that the releases wrote, under tests/release/*/stored.
#include <rt/rtkernels.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "api/process.h"
#include "base/files.h"
#include "engine/warm_up.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* releases[] = {"1.0", "1.1", "1.2"};

std::string stored(const std::string& name, const char* release = releases[0]) {
  return source_path(cat("tests/release/", release, "/stored/", name));
}

std::string measured_on_a_gpu() { return stored("gpu_tuning.json", "1.1"); }

Json records_of(const std::string& path) { return Json::parse(contents(path)).at("records"); }

const std::set<std::string> released_ops{
    "transpose_copy", "transpose_add", "transpose_quantize", "hadamard",   "hadamard_quantize", "quantize",
    "copy",           "reduce_into",   "grouped_transpose",  "all_reduce", "all_reduce_rmsnorm"};

std::string op_of(const std::string& problem) { return problem.substr(0, problem.find(' ')); }

/// The template in the bundle. Its records hold a hash of this text and these arguments, so neither may change.
void register_scale() {
  static const rt::Template scale({
      .name = "stored_scale",
      .gpu_source = "namespace rt::device {\n"
                    "template <typename Spec>\n"
                    "RT_FN void stored_scale(const typename Spec::Params& p) {\n"
                    "  const i64 i = i64{block_index()} * Spec::threads + thread_index();\n"
                    "  if (i < p.n) p.x[i] *= p.factor;\n"
                    "}\n"
                    "}\n",
      .cpu_source = "namespace rt::device {\n"
                    "template <typename Spec>\n"
                    "RT_FN void stored_scale(const typename Spec::Params& p, i64 task) {\n"
                    "  for (i64 i = 0; task == 0 && i < p.n; ++i) p.x[i] *= p.factor;\n"
                    "}\n"
                    "}\n",
      .arguments = {"x: inout f32[n]", "factor: f32"},
      .space = {{.num_warps = 4}, {.num_warps = 16}},
      .geometry = [](const rt::Choice& c) { return rt::Geometry{.blocks = (c["n"] + 127) / 128}; },
  });
}

/// `about` is what `explain` says of the record's problem. An empty config stands for the default, whatever that is.
void expect_applies(const Json& record, const Json& about) {
  EXPECT_EQ(about.at("origin"), "exact") << record;
  EXPECT_EQ(about.value("tuned_problem", Json()), record.at("problem")) << record;
  if (!record.at("config").get<std::string>().empty()) {
    EXPECT_EQ(about.at("config"), record.at("config")) << record;
  }
}

TEST(Stored, TheManifestsOpenWholeAndKeepTheirSpelling) {
  std::set<std::string> ops;
  for (const char* release : releases) {
    std::string lines;
    for (const rt::Problem& problem : rt::read_manifest(stored("manifest.txt", release))) {
      lines += problem.text() + '\n';
      ops.insert(op_of(problem.text()));
    }
    EXPECT_EQ(lines, contents(stored("manifest.txt", release)));
  }
  EXPECT_TRUE(std::ranges::includes(ops, released_ops));
}

TEST(Stored, EveryTuningRecordIsReadAndSurvivesARewrite) {
  register_scale();
  for (const std::string& original :
       {stored("tuning.json"), stored("tuning.json", "1.1"), stored("tuning.json", "1.2"), measured_on_a_gpu()}) {
    const TemporaryFolder scratch;
    fs::copy(original, scratch / "tuning.json");
    const std::vector<TuningRecord> records = read_tuning(scratch / "tuning.json", engine().ops());
    EXPECT_EQ(records.size(), records_of(original).size());
    for (const TuningRecord& record : records) EXPECT_NE(record.problem.op, nullptr) << record.problem_text;
    merge_tuning(scratch / "tuning.json", {}, engine().ops());
    EXPECT_EQ(records_of(scratch / "tuning.json"), records_of(original));
  }
}

/// With no compiler, `explain` compiles nothing and uses only a bundle's records.
Json explained(const std::string& problem, const std::string& target, const std::string& bundle) {
  const Outcome outcome =
      run_rtk({"explain", problem, "--target", target, "--json"},
              {{"RTK_BUNDLE", bundle}, {"RTK_NVRTC_PATH", "/absent"}, {"RTK_HIPRTC_PATH", "/absent"}});
  EXPECT_EQ(outcome.status, 0) << outcome;
  return Json::parse(outcome.out);
}

/// Returns the ops that have a record, other than users'.
std::set<std::string> expect_all_apply(const std::string& path) {
  const TemporaryFolder bundle;
  const std::string cpu = engine().executor(Device::cpu()).target().arch;
  Json file = Json::parse(contents(path));
  for (Json& record : file.at("records")) {
    if (record.at("device") == record.at("arch")) record["device"] = record["arch"] = cpu;  // The CPU that was tuned.
  }
  write(bundle / "tuning.json", file.dump());

  std::set<std::string> ops;
  for (const Json& record : file.at("records")) {
    const std::string problem = record.at("problem");
    if (problem.starts_with(user_op_prefix)) continue;  // rtk cannot know it. The bundle's test covers it.
    const std::string target = record.at("arch") == cpu ? "cpu" : record.at("arch").get<std::string>();
    expect_applies(record, explained(problem, target, bundle.path()));
    ops.insert(op_of(problem));
  }
  return ops;
}

TEST(Stored, EveryTuningRecordApplies) {
  EXPECT_EQ(expect_all_apply(stored("tuning.json")), released_ops);
  EXPECT_EQ(expect_all_apply(stored("tuning.json", "1.1")).size(), 3);
  EXPECT_EQ(expect_all_apply(stored("tuning.json", "1.2")).size(), 3);
  EXPECT_EQ(expect_all_apply(measured_on_a_gpu()).size(), 14);
}

TEST(Stored, ARecordAppliesToTheCallThatSpellsOutWhatItLeftToADefault) {
  const std::string bundle = stored("bundle", "1.1");
  for (const Json& record : records_of(bundle + "/tuning.json")) {
    const std::string problem = record.at("problem");
    const std::string todays = problem + (has(problem, "nvfp4") ? " inv_scale=true" : " clamp=inf");
    EXPECT_EQ(explained(todays, "sm_90a", bundle).at("config"), record.at("config")) << todays;
  }
}

TEST(Stored, AnOlderBundleOpensWholeAndIsUpgradedWithNothingLost) {
  NEED("nvrtc", engine().backends()[static_cast<int>(DeviceKind::cuda)]->compiler().version());
  const TemporaryFolder scratch;
  const std::string original = stored("bundle", "1.1"), bundle = scratch / "bundle";
  fs::copy(original, bundle);
  Bundle::check_intact(bundle);
  const Outcome outcome = run_rtk({"precompile", bundle + "/manifest.txt", "--target", "sm_90a", "--out", bundle});
  ASSERT_EQ(outcome.status, 0) << outcome;
  const Json kernels = records_of(bundle + "/index.json"), old_kernels = records_of(original + "/index.json");
  for (const Json& kernel : old_kernels) EXPECT_EQ(std::count(kernels.begin(), kernels.end(), kernel), 1) << kernel;
  EXPECT_EQ(kernels.size(), 2 * old_kernels.size());
  EXPECT_EQ(contents(bundle + "/manifest.txt"), contents(original + "/manifest.txt"));
  EXPECT_EQ(records_of(bundle + "/tuning.json"), records_of(original + "/tuning.json"));
}

TEST(Stored, TheBundleOfRecipesOpensWhole) {
  Bundle::check_intact(stored("bundle", "1.2"));
  EXPECT_EQ(rt::read_manifest(stored("bundle/manifest.txt", "1.2")).size(), 2);
}

/// A copy of the bundle: as it is, or as it looks once every template has changed, when no key of it is asked for.
class StoredBundle : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    register_scale();
    fs::copy(stored("bundle"), bundle);
    if (!is_outdated()) return;
    Json index = Json::parse(contents(bundle + "/index.json"));
    for (Json& record : index.at("records")) {
      const std::string key = record.at("key");
      CacheEntry entry = CacheEntry::read(bundle, key).value_or(CacheEntry{});
      fs::remove(CacheEntry::path(bundle, key));
      entry.key = hash_bytes(key);
      record["key"] = entry.key.hex();
      write(CacheEntry::path(bundle, entry.key.hex()), entry.encode());
    }
    write(bundle + "/index.json", index.dump());
  }

  static bool is_outdated() { return GetParam(); }

  /// Fetches every kernel of the bundle's manifest that is or is not a user's, on a machine with no compiler.
  std::string error_in_serving(bool users) const {
    const ScopedSettings bare([&](Settings& settings) {
      settings.bundle = bundle;
      settings.nvrtc_path = "/absent";
    });
    std::vector<Problem> problems;
    for (const rt::Problem& problem : rt::read_manifest(manifest)) {
      if (problem.text().starts_with(user_op_prefix) == users) problems.push_back(parse(problem.text()));
    }
    EXPECT_FALSE(problems.empty());
    const std::unique_ptr<Engine> server = make_engine();
    if (users) server->add_op(*problems.at(0).op);
    return error_of([&] { precompile(*server, problems, {"sm_90a"}, TemporaryFolder().path()); });
  }

  TemporaryFolder scratch;
  std::string bundle = scratch / "bundle";
  std::string manifest = bundle + "/manifest.txt";
  std::vector<std::string> upgrade{"precompile", manifest, "--target", "sm_90a", "--out", bundle};
};

TEST_P(StoredBundle, OpensWholeAndWithNoCompilerServesOrNamesItsUpgrade) {
  Bundle::check_intact(bundle);
  for (const bool users : {false, true}) {
    const std::string error = error_in_serving(users);
    if (!is_outdated() && error == "no error") continue;
    EXPECT_TRUE(error.starts_with("unavailable: ") && has(error, "rtk " + join(upgrade, " ")) &&
                has(error, "rt::precompile"))
        << error;
  }
}

TEST_P(StoredBundle, IsUpgradedByRtkAndThenByTheProgramThatHasItsTemplate) {
  NEED("nvrtc", engine().backends()[static_cast<int>(DeviceKind::cuda)]->compiler().version());
  const Json old_kernels = records_of(bundle + "/index.json");
  const auto expect_nothing_lost = [&] {
    Bundle::check_intact(bundle);
    const Json kernels = records_of(bundle + "/index.json");
    for (const Json& kernel : old_kernels) EXPECT_EQ(std::count(kernels.begin(), kernels.end(), kernel), 1) << kernel;
    EXPECT_EQ(contents(manifest), contents(stored("bundle/manifest.txt")));
    EXPECT_EQ(records_of(bundle + "/tuning.json"), records_of(stored("bundle/tuning.json")));
  };

  const Outcome outcome = run_rtk(upgrade);
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_PRED2(has, outcome.out, "not rebuilt: user.stored_scale n=4096\n");
  EXPECT_PRED2(has, outcome.out,
               cat("rt::precompile(rt::read_manifest(\"", manifest, R"("), {"sm_90a"}, ")", bundle, "\")"));
  upgrade.emplace_back("--json");
  EXPECT_EQ(Json::parse(run_rtk(upgrade).out).at("not_rebuilt"), Json::array({"user.stored_scale n=4096"}));
  expect_nothing_lost();
  EXPECT_EQ(error_in_serving(false), "no error");

  rt::precompile(rt::read_manifest(manifest), {"sm_90a"}, bundle);
  expect_nothing_lost();
  EXPECT_EQ(error_in_serving(true), "no error");

  const ScopedSettings served([&](Settings& settings) { settings.bundle = bundle; });
  for (const Json& record : records_of(bundle + "/tuning.json"))
    expect_applies(record, Json::parse(rt::report::explain(rt::Problem::parse(record.at("problem")), "sm_90a")));
}

TEST_P(StoredBundle, IsNotCopiedWithoutItsTemplate) {
  upgrade.back() = scratch / "another";
  const Outcome outcome = run_rtk(upgrade);
  EXPECT_TRUE(outcome.status == 2 && has(outcome.err, "user.stored_scale")) << outcome;
  EXPECT_FALSE(exists(upgrade.back()));
}

INSTANTIATE_TEST_SUITE_P(, StoredBundle, testing::Bool(),
                         [](const auto& about) { return about.param ? "outdated" : "as_written"; });

}  // namespace
}  // namespace test
