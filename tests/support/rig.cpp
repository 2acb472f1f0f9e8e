#include "support/rig.h"

#include <cstdlib>

#include "api/process.h"
#include "backends/backends.h"
#include "base/parallel.h"
#include "emulator/backend.h"

namespace test {
namespace {

testing::AssertionResult outcome(Trial& trial, const Launch& launch, const std::function<void()>& run) {
  std::optional<std::string> mismatch;
  try {
    run();
    mismatch = trial.mismatch();
  } catch (const Error& error) {
    mismatch = error.what();
  }
  if (!mismatch) return testing::AssertionSuccess();
  return testing::AssertionFailure() << cat(trial.call().options, " (max_sms ", launch.max_sms, "): ", *mismatch);
}

}  // namespace

std::unique_ptr<Engine> make_engine(int wave_size) {
  return std::make_unique<Engine>(
      Engine::Backends{make_cpu_backend(), wave_size == 32 ? emulator::make_backend(32) : make_cuda_backend(),
                       wave_size == 64 ? emulator::make_backend(64) : make_hip_backend()},
      builtin_ops());
}

Problem parse(const std::string& text) { return parse_problem(text, engine().ops()); }

std::string error_of(const std::function<void()>& body) {
  constexpr std::string_view kinds[] = {"",       "invalid_argument", "unavailable", "compile", "device",
                                        "io",     "out_of_memory",    "internal",    "frozen",  "cancelled",
                                        "timeout"};
  try {
    body();
  } catch (const Error& error) {
    return cat(kinds[static_cast<int>(error.kind())], ": ", error.what());
  }
  return "no error";
}

testing::AssertionResult fails_with(const std::function<void()>& body, std::initializer_list<std::string_view> words) {
  const std::string error = error_of(body);
  for (const std::string_view word : words) {
    if (error.find(word) == std::string::npos)
      return testing::AssertionFailure() << "no '" << word << "' in: " << error;
  }
  return testing::AssertionSuccess();
}

ScopedSettings::~ScopedSettings() {
  edit_settings([this](Settings& settings) { settings = saved_; });
}

bool is_required(std::string_view what) {
  const char* const list = std::getenv("RTK_TEST_REQUIRE");
  return what == "cpu" || (list != nullptr && std::ranges::count(split(list, ','), what) > 0);
}

void Site::expect_all_match(const std::vector<std::string>& problems, const Launch& launch) {
  const auto compile = [&](std::size_t at) {
    const Problem problem = parse(problems[at]).closed();
    engine().binary(instantiate({problem.op, problem.op->classify(problem, target()), problem.config}, target()),
                    target(), executor().compiler());
  };
  run_ahead(problems.size(), compile,
            [&](std::size_t at) { EXPECT_TRUE(matches(Placement(parse(problems[at]).closed()), launch)); });
}

void Site::open(const std::string& name) {
  const int wave_size = name.starts_with("emulated") ? std::stoi(name.substr(name.size() - 2)) : 0;
#ifdef RTK_SANITIZED
  if (wave_size != 0) GTEST_SKIP() << "the sanitizers cannot follow the emulator's fibers";
#endif
  engine_ = make_engine(wave_size);
  const Device device = wave_size == 0 ? parse_device(name) : wave_size == 32 ? Device::cuda() : Device::hip();
  NEED(name, executor_ = &engine_->executor(device));
  context_.emplace(*executor_);
}

testing::AssertionResult Site::matches(const Placement& placement, Launch launch, Fill fill, const Trial::Edit& edit) {
  Trial trial(executor(), placement, ++seed_, fill, edit);
  launch.stream = trial.stream();
  return outcome(trial, launch, [&] { engine().run(trial.call(), launch); });
}

testing::AssertionResult Site::matches(const Kernel& kernel, const Placement& placement, Launch launch, Fill fill) {
  Trial trial(executor(), placement, ++seed_, fill);
  launch.stream = trial.stream();
  return outcome(trial, launch, [&] { engine().launch(trial.call(), kernel, executor(), launch); });
}

}  // namespace test

/// Tests never touch the user's cache. They share one of their own, so that each kernel is compiled once.
int main(int argc, char** argv) {
  // Ranks that are streams of one GPU must not share a hardware queue, or one waits behind another that polls.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  testing::InitGoogleTest(&argc, argv);
  rtk::edit_settings([](rtk::Settings& settings) {
    settings.cache_dir = test::build_path(RTK_TEST_CACHE);
    settings.tuning_file = settings.bundle = "";
    settings.background_compile = false;  // A test of a call is to run that call's own kernel.
    if (settings.llvm_plugin_path.empty()) settings.llvm_plugin_path = test::build_path("lib/librtkernels_llvm.so");
  });
  return RUN_ALL_TESTS();
}
