// rtk's commands, their JSON and their exit statuses.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

const char* const problem = "transpose_copy dtype=bf16 m=256 n=128";

class Cli : public testing::Test {
 protected:
  void SetUp() override { write(manifest, cat("# one\r\n", problem, "\r\n")); }

  static Json json_of(Words words, int status = 0) {
    words.insert(words.end(), {"--json", "--device", "cpu"});
    const Outcome outcome = run_rtk(words);
    EXPECT_TRUE(outcome.status == status && outcome.err.empty()) << outcome;
    return Json::parse(outcome.out);
  }

  TemporaryFolder scratch;
  std::string manifest = scratch / "kernels.txt";
  ScopedSettings scoped{[this](Settings& settings) { settings.cache_dir = scratch / "cache"; }};
};

TEST_F(Cli, InfoSaysWhatIsThereAndWhyTheRestIsNot) {
  const Environment no_driver{{"RTK_CUDA_DRIVER_PATH", "/absent"}};
  const Json info = Json::parse(run_rtk({"info", "--json"}, no_driver).out);
  EXPECT_EQ(info.at("cache_dir"), scratch / "cache");
  EXPECT_EQ(info.at("backends").at(0).at("devices").at(0).at("device"), "cpu");
  EXPECT_PRED2(has, info.at("backends").at(1).at("devices_missing").get<std::string>(), "/absent");
  EXPECT_PRED2(has, run_rtk({"info"}, no_driver).out, "/absent");

  const Outcome outcome = run_rtk({"run", problem, "--device", "cuda:0"}, no_driver);
  EXPECT_TRUE(outcome.status == 1 && outcome.out.empty() && has(outcome.err, "NVIDIA driver")) << outcome;
}

TEST_F(Cli, RunCompilesOnceChecksAndTimes) {
  for (const int compiled : {1, 0}) {
    const Json run = json_of({"run", "transpose_copy", "dtype=bf16 m=256", "n=128", "--config", "block_m=32"});
    EXPECT_EQ(run.at("ok"), true);
    EXPECT_EQ(run.at("compiled"), compiled);
    EXPECT_PRED2(has, run.at("config").get<std::string>(), "block_m=32");
    EXPECT_TRUE(run.at("us") > 0 && run.at("fraction_of_copy") > 0) << run;
  }
  EXPECT_EQ(json_of({"run", "transpose_copy dtype=bf16 m=0 n=128"}).at("ok"), true);
}

TEST_F(Cli, WarmDrawsABarOnATerminalAndWipesItInTheEnd) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  if (screen < 0 || unlockpt(screen) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  write(manifest, "transpose_copy dtype=u8");
  EXPECT_EQ(Rtk({"warm", manifest, "--device", "cpu"}, {}, ptsname(screen)).wait().status, 0);
  std::string drawn(4096, '\0');
  drawn.resize(std::max<ssize_t>(read(screen, drawn.data(), drawn.size()), 0));
  close(screen);
  EXPECT_TRUE(has(drawn, "[####") && has(drawn, "] 1/") && drawn.ends_with("\r\033[K")) << drawn;
}

TEST_F(Cli, WarmFillsTheCacheThatCacheLooksAfter) {
  const Json cold = json_of({"warm", manifest});
  const int kernels = cold.at("compiled");
  ASSERT_GT(kernels, 0);
  EXPECT_EQ(cold.at("problems"), 1);
  const Json again = json_of({"warm", manifest});
  EXPECT_TRUE(again.at("compiled") == 0 && again.at("cached") >= kernels) << again;

  const Json entries = json_of({"cache", "verify"}).at("entries");
  ASSERT_EQ(entries.size(), kernels);
  const std::string victim = entries[0].at("file");
  write(scratch / ("cache/" + victim), "damaged");
  EXPECT_EQ(json_of({"cache", "verify"}, 1).at("damaged"), Json::array({victim}));
  EXPECT_EQ(json_of({"cache", "prune"}).at("removed"), 1);
  EXPECT_EQ(json_of({"cache", "clear"}).at("removed"), kernels - 1);
  EXPECT_TRUE(json_of({"cache", "list"}).at("entries").empty());
}

TEST_F(Cli, AVolumeThatAnyoneMayWriteKeepsKernelsOrInfoAndWarmSayWhyNot) {
  namespace fs = std::filesystem;
  write(manifest, "copy dtype=u8 m=8 n=64");
  fs::create_directory(scratch / "cache");
  fs::permissions(scratch / "cache", fs::perms::all);
  const std::string own = cat(fs::canonical(scratch / "cache").string(), "/user-", geteuid());
  EXPECT_FALSE(json_of({"warm", manifest}).contains("cache_problem"));
  EXPECT_EQ(json_of({"warm", manifest}).at("compiled"), 0);
  const Json info = json_of({"info"});
  EXPECT_EQ(info.at("cache_dir"), own);
  EXPECT_EQ(info.at("tuning_file"), own + "/tuning.json");

  fs::permissions(own, fs::perms::all);
  const std::string why = "/user-" + cat(geteuid(), " can be written by any user");
  EXPECT_PRED2(has, run_rtk({"info"}).out, why);
  EXPECT_PRED2(has, run_rtk({"warm", manifest, "--device", "cpu"}).out, why);
  const Json warmed = Json::parse(run_rtk({"warm", manifest, "--device", "cpu", "--json"}).out);
  EXPECT_PRED2(has, warmed.value("cache_problem", ""), why);
}

TEST_F(Cli, TuneRecordsWhatExplainBenchAndPrecompileUse) {
  const Json before = json_of({"explain", problem});
  EXPECT_EQ(json_of({"explain", "--target", "cpu", problem}).at("kernel"), before.at("kernel"));
  EXPECT_EQ(before.at("origin"), "default");
  EXPECT_PRED2(has, before.at("assembly").get<std::string>(), before.at("kernel").get<std::string>());
  EXPECT_PRED2(has, before.at("source").get<std::string>(), "RT_KERNEL");

  const Json tuned = json_of({"tune", manifest, "--seconds", "0.5"}).at("problems").at(0);
  EXPECT_GT(tuned.at("best_us"), 0) << tuned;
  const Json after = json_of({"explain", problem});
  EXPECT_EQ(after.at("origin"), "exact");
  EXPECT_EQ(after.at("config"), tuned.at("config"));
  EXPECT_EQ(json_of({"bench", manifest}).at("problems").at(0).at("config"), tuned.at("config"));

  const Json bundle = json_of({"precompile", manifest, "--target", "cpu", "--out", scratch / "new/bundle"});
  EXPECT_TRUE(bundle.at("problems") == 1 && bundle.at("compiled").is_number()) << bundle;
  EXPECT_PRED2(has, contents(scratch / "new/bundle/tuning.json"), problem);
}

TEST_F(Cli, TunePassesOverCollectivesAndExplainNeedsNoCompiler) {
  write(manifest, "all_reduce dtype=f16 n=8\n");
  EXPECT_EQ(json_of({"tune", manifest}).at("problems").at(0).at("tried"), 0);
  const Outcome outcome = run_rtk({"explain", problem, "--target", "sm_90a"}, {{"RTK_NVRTC_PATH", "/absent"}});
  EXPECT_TRUE(outcome.status == 0 && has(outcome.out, "block_m=") && has(outcome.out, "/absent")) << outcome;
}

TEST_F(Cli, TuneAndBenchTakeARecordedManifest) {
  write(manifest, "quantize dtype=bf16 heads=1 n=256\n");
  const auto problems_of = [](const Json& results) {
    Words problems;
    for (const Json& result : results.at("problems")) problems.push_back(result.at("problem"));
    return problems;
  };
  const Words listed{"quantize dtype=bf16 m=3 n=256", "quantize dtype=bf16 m=70 n=256"};
  EXPECT_EQ(problems_of(json_of({"tune", manifest, "--tokens", "3,70", "--seconds", "0.2"})), listed);
  EXPECT_EQ(problems_of(json_of({"bench", "--tokens", "3,70", manifest})), listed);
  EXPECT_EQ(json_of({"explain", listed[1]}).at("origin"), "exact");

  write(manifest, "copy dtype=u8\nquantize dtype=bf16 n=256\n");
  const Outcome table = run_rtk({"tune", manifest, "--seconds", "0.2", "--device", "cpu"});
  EXPECT_TRUE(table.status == 0 && has(table.out, "gain") && has(table.out, "m=1 n=256") &&
              has(table.out, "m=8192 n=256") && has(table.err, "cannot time 'copy dtype=u8'"))
      << table;
}

TEST_F(Cli, CtrlCKeepsWhatTuningHasFound) {
  std::string lines;
  for (int n = 1; n <= 500; ++n) lines += cat("quantize dtype=bf16 m=64 n=", 64 * n, '\n');
  write(manifest, lines);
  const Rtk tuning({"tune", manifest, "--device", "cpu", "--json"});
  while (!std::filesystem::exists(scratch / "cache/tuning.json")) usleep(1000);
  tuning.interrupt();
  const Outcome outcome = tuning.wait();
  ASSERT_EQ(outcome.status, 130) << outcome;
  const Json found = Json::parse(outcome.out).at("problems");
  ASSERT_FALSE(found.empty());
  EXPECT_EQ(json_of({"explain", found.back().at("problem")}).at("origin"), "exact");
}

TEST_F(Cli, BundleFindsWhatIsMissingOrDamaged) {
  const std::string bundle = scratch / "bundle";
  json_of({"precompile", manifest, "--target", "cpu", "--out", bundle});
  const Json sound = json_of({"bundle", "verify", bundle});
  EXPECT_EQ(sound.at("targets"), Json::array({"cpu"}));
  EXPECT_EQ(sound.at("problems"), Json::array({problem}));
  EXPECT_PRED2(has, run_rtk({"bundle", "list", bundle}).out, "transpose_copy_b16");

  const Json for_gpu = json_of({"bundle", "verify", bundle, "--target", "sm_90a"}, 1).at("missing");
  EXPECT_PRED2(has, for_gpu.at(0).at("kernel").get<std::string>(), "sm_90a");
  write(manifest, cat(problem, "\nquantize dtype=f16 n=64"));
  const Json missing = json_of({"bundle", "verify", bundle, "--manifest", manifest}, 1).at("missing");
  ASSERT_EQ(missing.size(), 1);
  EXPECT_EQ(missing[0].at("problem"), "quantize dtype=f16 n=64");

  const std::string victim = sound.at("entries").at(0).at("file");
  write(cat(bundle, '/', victim), "damaged");
  EXPECT_EQ(json_of({"bundle", "verify", bundle}, 1).at("damaged"), Json::array({victim}));
}

TEST_F(Cli, ExplainIsBriefOnRequestAndGivesTheGridWhereNoGpuDecidesIt) {
  const auto brief = [](const char* text) {
    return Json::parse(run_rtk({"explain", text, "--brief", "--target", "sm_90a", "--json"}).out);
  };
  const Json norm = brief("rms_norm dtype=bf16 m=7 n=4096");
  EXPECT_FALSE(norm.contains("assembly") || norm.contains("source"));
  EXPECT_TRUE(norm.at("grid") == 7 && norm.at("block") == 256 && norm.at("cluster") == 1) << norm;
  EXPECT_TRUE(brief("hadamard_quantize dtype=bf16 m=8192 n=4096 width=128").at("grid").is_null());
}

TEST_F(Cli, BadInputExitsWithTwoAndOneLineThatNamesTheCause) {
  write(scratch / "typo.txt", "\ncopy dtype=bf61\n");
  write(scratch / "open.txt", "copy dtype=u8\n");
  const std::pair<Words, const char*> cases[] = {
      {{}, "no command"},
      {{"wram"}, "wram"},
      {{"run"}, "problem"},
      {{"run", problem, "--jsno"}, "--jsno"},
      {{"run", problem, "--device", "gpu"}, "'gpu'"},
      {{"run", problem, "--config", "block_m=3"}, "block_m"},
      {{"run", "transpose_copy dtype=u8 m=4", "--device", "cpu"}, "n is missing"},
      {{"run", "transpose_copy dtype=u8 m=4294967296 n=4294967296", "--device", "cpu"}, "overflows"},
      {{"run", "copy dtype=fp8 n=1"}, "'e4m3' or 'e5m2'"},
      {{"explain", problem, "--target", "hopper"}, "'hopper'"},
      {{"warm", scratch / "absent.txt"}, "absent.txt"},
      {{"warm", scratch / "two\nlines.txt"}, "lines.txt"},
      {{"warm", scratch / "typo.txt"}, "typo.txt:2"},
      {{"bench", scratch / "open.txt"}, "n is missing"},
      {{"tune", scratch / "open.txt"}, "open.txt: cannot time 'copy dtype=u8'"},
      {{"tune", manifest, "--tokens", "1,0"}, "--tokens"},
      {{"bundle", "verify", scratch / "absent"}, "index.json"},
      {{"tune", manifest, "--seconds", "0"}, "--seconds"},
      {{"precompile", manifest, "--target", "sm_90a"}, "--out"},
      {{"precompile", manifest, "--target", "sm_x", "--out", scratch / "bundle"}, "sm_x"},
      {{"precompile", manifest, "--target", "cpu", "--out", manifest}, "kernels.txt"},
      {{"cache", "claer"}, "did you mean 'clear'"}};
  const auto expect_refusal = [](const Outcome& outcome, const char* cause) {
    EXPECT_TRUE(outcome.status == 2 && outcome.out.empty() && has(outcome.err, cause) &&
                std::ranges::count(outcome.err, '\n') == 1)
        << cause << ": " << outcome;
  };
  for (const auto& [words, cause] : cases) expect_refusal(run_rtk(words), cause);
  for (const char* variable : {"RTK_CACHE_MAX_MB", "RTK_NUM_THREADS", "RTK_LOG", "RTK_CACHE_TRUST"})
    expect_refusal(run_rtk({"info"}, {{variable, "lots"}}), variable);
}

}  // namespace
}  // namespace test
