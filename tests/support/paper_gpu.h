// A GPU on paper, for testing which kernel is compiled, loaded and launched when. Its kernels do nothing.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "api/process.h"
#include "backends/backends.h"
#include "backends/cuda/compiler.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {

class PaperGpu final : public Backend, public Executor, public Compiler {
 public:
  /// A call on this stream is being captured.
  static inline char capturing_stream = 0;

  std::atomic<bool> holds_spare_threads = false;  // Their compiles do not end until this is cleared.
  std::atomic<bool> fails_on_spare_threads = false;
  std::atomic<int> compiling_on_spare_threads = 0;
  std::atomic<int> most_spare_threads = 0;
  std::atomic<int> loads_on_spare_threads = 0;
  std::atomic<u64> context = 1;
  std::atomic<const std::string*> last_launch = nullptr;

  /// The engine owns it, as cuda:0.
  static std::pair<std::unique_ptr<Engine>, PaperGpu*> in_engine() {
    auto gpu = std::make_unique<PaperGpu>();
    PaperGpu* const kept = gpu.get();
    return {std::make_unique<Engine>(Engine::Backends{make_cpu_backend(), std::move(gpu), make_hip_backend()},
                                     builtin_ops()),
            kept};
  }

  PaperGpu() {
    target_.model = "paper";
    target_.multiprocessors = 132;
  }

  std::string_view name() const override { return "cuda"; }
  bool owns(std::string_view /*arch*/) const override { return false; }
  Target target(std::string_view /*arch*/) override { return target_; }
  int device_count() override { return 1; }
  Executor& executor(int /*index*/) override { return *this; }
  Compiler& compiler() override { return *this; }

  std::string version() override { return "paper"; }
  std::vector<std::string> flags(const Target& /*target*/) override { return {}; }
  Inspection inspect(const Program& /*source*/, const Target& /*target*/) override { return {}; }

  std::string compile(const Program& source, const Target& /*target*/) override {
    using namespace std::chrono_literals;
    const bool is_spare = is_on_spare_thread();
    if (is_spare) {
      if (const int now = ++compiling_on_spare_threads; now > most_spare_threads) most_spare_threads = now;
    }
    do {
      std::this_thread::sleep_for(1ms);
    } while (is_spare && holds_spare_threads);
    if (is_spare) --compiling_on_spare_threads;
    if (is_spare && fails_on_spare_threads) fail(ErrorKind::compile, "the paper is torn");
    return source.text;
  }

  Device device() const override { return Device::cuda(); }
  const Target& target() const override { return target_; }
  Context enter() override { return {context}; }
  bool is_capturing(void* stream) override { return stream == &capturing_stream; }

  Function load(const std::string& /*binary*/, const Instance& instance) override {
    loads_on_spare_threads += is_on_spare_thread() ? 1 : 0;
    const std::scoped_lock lock(mutex_);
    return {&names_.emplace_back(instance.name)};
  }

  void launch(const Function& function, const Plan& /*plan*/, const Launch& /*options*/) override {
    last_launch = static_cast<const std::string*>(function.handle);
  }

  std::unique_ptr<Harness> harness() override { return nullptr; }
  std::unique_ptr<Transport> transport() override { return nullptr; }

 private:
  static bool is_on_spare_thread() {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string_view(name.data()) == "rtk-compile";
  }

  Target target_ = cuda_target("sm_90a");
  std::mutex mutex_;
  std::list<std::string> names_;
};

/// An engine on such a GPU, which compiles in the background and has a cache of its own.
class OnPaper {
 public:
  OnPaper() { std::tie(engine, gpu) = PaperGpu::in_engine(); }
  OnPaper(const OnPaper&) = delete;
  OnPaper& operator=(const OnPaper&) = delete;
  ~OnPaper() { gpu->holds_spare_threads = false; }

  /// Returns the name of the kernel that served it.
  std::string call(const std::string& problem, const Launch& launch = {}) const {
    engine->run(unbacked_call(parse(problem).closed(), Device::cuda()), launch);
    return *gpu->last_launch;
  }

  /// The one that a warm-up would give it.
  std::string best_kernel(const std::string& problem) const {
    const Problem closed = parse(problem).closed();
    return instantiate({closed.op, best_variant(closed, gpu->target()), {}}, gpu->target()).name;
  }

  void let_spare_threads_finish() const {
    gpu->holds_spare_threads = false;
    while (!engine->is_background_idle()) std::this_thread::yield();
  }

  std::unique_ptr<Engine> engine;
  PaperGpu* gpu = nullptr;
};

struct ScopedBackground {
  TemporaryFolder scratch;
  ScopedSettings scoped{[this](Settings& settings) {
    settings.cache_dir = scratch / "cache";
    settings.background_compile = true;
    settings.num_threads = 4;
  }};
};

}  // namespace test
