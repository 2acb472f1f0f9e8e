// Fixtures: an engine of a test's own, on each place where kernels can run.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "engine/engine.h"
#include "measure/trial.h"
#include "support/paths.h"

namespace test {

using namespace rtk;

/// With the built-in ops, and the emulator in place of a GPU backend if `wave_size` is not 0.
std::unique_ptr<Engine> make_engine(int wave_size = 0);

Problem parse(const std::string& text);

/// "<kind>: <message>" of the rt::Error that `body` throws, or "no error".
std::string error_of(const std::function<void()>& body);

/// Passes if `body` throws an rt::Error whose kind and message hold all of `words`.
testing::AssertionResult fails_with(const std::function<void()>& body, std::initializer_list<std::string_view> words);

/// Changes the process's settings until it is destroyed.
class ScopedSettings {
 public:
  explicit ScopedSettings(const std::function<void(Settings&)>& edit) { edit_settings(edit); }
  ScopedSettings(const ScopedSettings&) = delete;
  ScopedSettings& operator=(const ScopedSettings&) = delete;
  ~ScopedSettings();

 private:
  Settings saved_ = settings();
};

/// Collects the log's warnings and errors while it lives.
class Warnings {
 public:
  Warnings() { rt::set_logger(*this); }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { rt_set_logger(nullptr, nullptr); }

  void operator()(LogLevel /*level*/, const char* message) { lines.emplace_back(message); }

  std::vector<std::string> lines;
};

/// One of "cpu", "cuda", "hip", "emulated32" and "emulated64", with its context entered.
class Site {
 public:
  /// A GPU that is missing is a skip, unless RTK_TEST_REQUIRE names it.
  void open(const std::string& name);

  Engine& engine() const { return *engine_; }
  Executor& executor() const { return *executor_; }
  const Target& target() const { return executor_->target(); }
  Device device() const { return executor_->device(); }
  bool is_emulated() const { return target().model == "emulator"; }

  /// Runs a call on random data, and compares it with the reference.
  testing::AssertionResult matches(const Placement& placement, Launch launch = {}, Fill fill = Fill::ordinary,
                                   const Trial::Edit& edit = {});
  testing::AssertionResult matches(const std::string& problem) { return matches(Placement(parse(problem).closed())); }

  /// The same with a given kernel, which has to fit the call.
  testing::AssertionResult matches(const Kernel& kernel, const Placement& placement, Launch launch, Fill fill);

  /// The same for each, with their kernels compiled in parallel.
  void expect_all_match(const std::vector<std::string>& problems, const Launch& launch = {});

 private:
  std::unique_ptr<Engine> engine_;
  Executor* executor_ = nullptr;
  std::optional<ContextScope> context_;
  u64 seed_ = 0;
};

class OnSite : public testing::TestWithParam<std::string>, public Site {
 protected:
  void SetUp() override { open(GetParam()); }
};

inline const std::vector<std::string> real_sites{"cpu", "cuda", "hip"};
inline const std::vector<std::string> all_sites{"cpu", "cuda", "hip", "emulated32", "emulated64"};

/// Whether RTK_TEST_REQUIRE lists a device or compiler, which makes its absence a failure rather than a skip.
bool is_required(std::string_view what);

}  // namespace test

#define RUN_ON(Suite, sites) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(sites), [](const auto& about) { return about.param; })

/// Leaves the test if `expression` throws ErrorKind::unavailable.
#define NEED(part, expression)                               \
  try {                                                      \
    expression;                                              \
  } catch (const rt::Error& missing) {                       \
    if (missing.kind() != rt::ErrorKind::unavailable) throw; \
    if (test::is_required(part)) FAIL() << missing.what();   \
    GTEST_SKIP() << missing.what();                          \
  }
