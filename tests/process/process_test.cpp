// Being a guest in someone else's process: symbols, threads, forks, contexts, logs and profilers.
#include <dlfcn.h>
#include <elf.h>
#include <rt/rtkernels.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <thread>

#include "base/elf.h"
#include "base/files.h"
#include "base/shared_library.h"
#include "support/child.h"
#include "support/graph.h"
#include "support/rig.h"

namespace test {
namespace {

const char* const problem = "transpose_copy dtype=bf16 m=1024 n=768";

std::string library() { return build_path("lib/librtkernels.so"); }

std::set<std::string> exports_of(const std::string& path) {
  const std::string file = contents(path);
  const std::string_view table = elf_section(file, ".dynsym");
  std::set<std::string> names;
  for (std::size_t at = 0; at < table.size(); at += sizeof(Elf64_Sym)) {
    Elf64_Sym symbol{};
    std::memcpy(&symbol, &table[at], sizeof(symbol));
    if (symbol.st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL)
      names.insert(&elf_section(file, ".dynstr")[symbol.st_name]);
  }
  return names;
}

TEST(Process, TheLibraryExportsItsCApiAndNothingElse) {
  std::string header;
  for (const FileInfo& file : list_files(source_path("include/rt/c")))
    header += contents(source_path("include/rt/c/" + file.name));
  std::set<std::string> declared;
  for (const std::string_view line : split(header, '\n')) {
    const std::string_view head = line.substr(0, line.find('('));
    if (line.starts_with("RT_API")) declared.emplace(head.substr(head.rfind(' ') + 1));
  }
  EXPECT_TRUE(declared.contains("rt_transpose_copy"));
  EXPECT_EQ(exports_of(library()), declared);
}

TEST(Process, ItLogsBesideAnotherSpdlogLoadedBeforeOrAfter) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer's run-time library has to be loaded first";
#endif
  const std::string spdlog = find_file({"libspdlog.so"}, loader_folders());
  if (spdlog.empty()) GTEST_SKIP() << "there is no shared spdlog here";
  for (const std::string& order : {spdlog + ':' + library(), library() + ':' + spdlog}) {
    const Outcome outcome = run_rtk({"run", problem, "--device", "cpu"}, {{"LD_PRELOAD", order}, {"RTK_LOG", "debug"}});
    EXPECT_TRUE(outcome.status == 0 && has(outcome.err, "[rtkernels] [debug] loaded transpose_copy")) << outcome;
  }
}

TEST(Process, ThePlugInExportsOneSymbol) {
  EXPECT_EQ(exports_of(build_path("lib/librtkernels_llvm.so")), std::set<std::string>{"rtk_llvm_plugin"});
}

TEST(Process, LoadingNeedsOnlyTheRunTimeLibrariesAndDoesNothing) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer adds a library and threads of its own";
#endif
  const std::set<std::string> allowed{"libc", "libm", "libdl", "libpthread", "librt", "libstdc++", "libgcc_s"};
  const std::vector<std::string> needed = needed_libraries(library());
  EXPECT_FALSE(needed.empty());
  for (const std::string& name : needed) {
    EXPECT_TRUE(name.starts_with("ld-linux") || allowed.contains(name.substr(0, name.find('.')))) << name;
  }

  const auto footprint = [] {
    std::set<std::string> all;
    for (const char* folder : {"/proc/self/task", "/proc/self/fd"}) {
      for (const auto& entry : std::filesystem::directory_iterator(folder)) all.insert(entry.path());
    }
    const std::string maps = contents("/proc/self/maps");
    for (const std::string_view line : split(maps, '\n')) {
      const std::string file(line.substr(std::min(line.size(), line.find('/'))));
      if (!has(file, "librtkernels.so")) all.insert(file);
    }
    return all;
  };
  const std::set<std::string> before = footprint();
  ASSERT_NE(dlopen(library().c_str(), RTLD_NOW | RTLD_GLOBAL), nullptr) << dlerror();
  EXPECT_EQ(footprint(), before);
}

TEST(Process, TemplatesIncludeOnlyTemplates) {
  ASSERT_FALSE(embedded_templates().empty());
  for (const SourceFile& file : embedded_templates()) {
    for (const std::string_view line : split(file.text, '\n')) {
      if (!trim(line).starts_with("#include")) continue;
      EXPECT_FALSE(gather(std::string(line)).headers.empty()) << file.path << ": " << line;
    }
  }
}

TEST(Process, AChildForkedAfterCpuWorkStillComputes) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "the sanitizers cannot start threads in the child of a process that has some";
#endif
  const ScopedSettings threads([](Settings& settings) { settings.num_threads = 3; });
  Site site;
  site.open("cpu");
  ASSERT_TRUE(site.matches(problem));
  // The forks meet this thread in the thread pool and under the engine's locks.
  const std::jthread busy([&](const std::stop_token& stop) {
    Trial trial(site.executor(), Placement(parse(problem).closed()), 1, Fill::ordinary);
    while (!stop.stop_requested()) {
      site.engine().run(trial.call(), {});
      site.engine().refresh_tunings();
    }
  });
  for (int round = 0; round < 4; ++round) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      _exit(site.matches(problem) && site.matches("transpose_add dtype=f32 m=512 n=512") ? 0 : 1);
    }
    EXPECT_EQ(status_of(child), 0);
  }
}

TEST(Process, AForkDoesNotDeadlockWithABenchmarkOfRanks) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer's own locks do not survive a fork";
#endif
  std::atomic<bool> done = false;
  const std::jthread bench([&] {
    rt::report::bench(rt::Problem::parse("all_reduce dtype=bf16 n=256 world=2"), Device::cpu());
    done = true;
  });
  alarm(120);
  while (!done) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    EXPECT_EQ(status_of(child), 0);
    usleep(20'000);
  }
  alarm(0);
}

TEST(Process, ThePlugInIsFoundAfterAChangeOfFolder) {
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(build_path(""));
  void* const loaded = dlopen("lib/librtkernels.so", RTLD_NOW);
  ASSERT_NE(loaded, nullptr) << dlerror();
  std::filesystem::current_path("/");
  const auto explain = reinterpret_cast<decltype(&rt_report_explain)>(dlsym(loaded, "rt_report_explain"));
  char* json = nullptr;
  ASSERT_EQ(explain("copy dtype=u8 n=1", "cpu", &json), RT_OK);
  EXPECT_PRED2(has, json, "assembly");
  reinterpret_cast<decltype(&rt_free)>(dlsym(loaded, "rt_free"))(json);
  std::filesystem::current_path(before);
}

TEST(Process, AMissingDriverOrCompilerIsNamedWithItsVariable) {
  const ScopedSettings nowhere([](Settings& s) {
    s.cuda_driver_path = s.hip_runtime_path = s.nvrtc_path = s.hiprtc_path = s.llvm_plugin_path = "/absent/lib.so";
  });
  const std::unique_ptr<Engine> engine = make_engine();
  const auto compiler = [&](int kind) { engine->backends()[kind]->compiler().version(); };
  const std::pair<const char*, std::function<void()>> attempts[] = {
      {"RTK_LLVM_PLUGIN_PATH", [&] { engine->executor(Device::cpu()); }},
      {"RTK_CUDA_DRIVER_PATH", [&] { engine->executor(Device::cuda()); }},
      {"RTK_HIP_RUNTIME_PATH", [&] { engine->executor(Device::hip()); }},
      {"RTK_NVRTC_PATH", [&] { compiler(1); }},
      {"RTK_HIPRTC_PATH", [&] { compiler(2); }}};
  for (const auto& [variable, attempt] : attempts)
    EXPECT_TRUE(fails_with(attempt, {"unavailable", variable, "/absent/lib.so"}));

  edit_settings([](Settings& settings) { settings.cuda_driver_path = "libm.so.6"; });
  EXPECT_TRUE(fails_with(attempts[1].second, {"unavailable", "cuInit", "wrong library"}));
}

TEST(Process, TheLogGoesToTheHostAtItsLevelAndOtherwiseToStandardError) {
  const TemporaryFolder scratch;
  write(scratch / "tuning.json", "damaged");
  const ScopedSettings scoped([&](Settings& settings) {
    settings.tuning_file = scratch / "tuning.json";
    settings.log_level = LogLevel::warn;
  });
  const auto work = [] {
    Site site;
    site.open("cpu");
    EXPECT_TRUE(site.matches(problem));
  };
  testing::internal::CaptureStderr();
  work();
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(std::ranges::count(printed, '\n') == 1 && has(printed, "[warning]") && has(printed, "tuning.json:1"))
      << printed;
  testing::internal::CaptureStderr();
  {
    const Warnings log;
    work();
    EXPECT_TRUE(log.lines.size() == 1 && has(log.lines[0], "tuning.json:1")) << join(log.lines);
    rt::configure({.log_level = LogLevel::debug});
    work();
    EXPECT_PRED2(has, log.lines.back(), "loaded transpose_copy");
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Process, AProfilerSeesNestedRanges) {
  const TemporaryFolder scratch;
  write(scratch / "manifest", "copy dtype=u8 m=8 n=64");
  const Outcome outcome = run_rtk({"warm", scratch / "manifest", "--device", "cpu"},
                                  {{"NVTX_INJECTION64_PATH", build_path("lib/libstand_in_profiler.so")},
                                   {"RTK_CACHE_DIR", scratch / "cache"},
                                   {"RTK_NUM_THREADS", "1"}});
  EXPECT_TRUE(outcome.err.starts_with("<rtkernels: warm up<rtkernels: compile copy")) << outcome;
  EXPECT_EQ(std::ranges::count(outcome.err, '<'), std::ranges::count(outcome.err, '>')) << outcome;
}

class Contexts : public OnSite {
 protected:
  static Handle current() {
    Handle context = nullptr;
    cuda().current_context(&context);
    return context;
  }
};

TEST_P(Contexts, OneKeyAlternatesOverTwo) {
  const Handle primary = current();
  std::array<Handle, 2> contexts{};
  for (Handle& context : contexts) {
    Entry<Handle*, unsigned, int>(&cuda(), "cuCtxCreate_v2")(&context, 0, 0);
    cuda().pop_context(&context);
  }
  for (int round = 0; round < 6; ++round) {
    Handle context = contexts[round % 2];
    cuda().push_context(context);
    EXPECT_TRUE(matches(problem));
    EXPECT_EQ(current(), context);
    cuda().pop_context(&context);
  }
  EXPECT_EQ(engine().stats().loads, 2);
  const Entry<Handle> destroy(&cuda(), "cuCtxDestroy_v2");
  for (const Handle context : contexts) destroy(context);
  EXPECT_EQ(current(), primary);
  EXPECT_TRUE(matches(problem));
  EXPECT_EQ(engine().stats().loads, 3);
}

TEST_P(Contexts, AFreshThreadLaunchesWhatAnotherWarmed) {
  ASSERT_TRUE(matches(problem));
  engine().gate().close();
  Trial trial(executor(), Placement(parse(problem).closed()), 1, Fill::ordinary);
  std::thread([&] {
    EXPECT_EQ(error_of([&] { engine().run(trial.call(), {.stream = trial.stream()}); }), "no error");
    EXPECT_EQ(current(), nullptr);
  }).join();
  EXPECT_EQ(trial.mismatch().value_or(""), "");
}

RUN_ON(Contexts, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace test
