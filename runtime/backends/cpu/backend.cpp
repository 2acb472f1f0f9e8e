// The CPU: templates are compiled by clang for this very processor, linked by ORC, and run on the thread pool.
#include <deque>

#include "backends/backends.h"
#include "backends/compiling.h"
#include "backends/cpu/harness.h"
#include "backends/cpu/plugin.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/transport.h"
#include "backends/llvm_clash.h"
#include "base/elf.h"
#include "base/once.h"
#include "base/settings.h"
#include "base/shared_library.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr std::string_view plugin_file = "librtkernels_llvm.so";

LlvmPlugin::Sink into(std::string& text) {
  return {&text, [](void* user, const char* bytes, std::size_t size) {
            static_cast<std::string*>(user)->assign(bytes, size);
          }};
}

/// What to do if the plug-in at `path` does not load. It works with no LLVM but the one that it was built against.
std::string remedy_for(const std::string& path) {
  constexpr std::string_view clang = "libclang-cpp.so.";
  for (const std::string& name : needed_libraries(path)) {
    if (!name.starts_with(clang)) continue;
    const std::string version = name.substr(clang.size());  // "22.1"
    const std::string major = version.substr(0, version.find('.'));
    return cat("the CPU backend needs LLVM ", major, ", though GPUs do not: install libclang-cpp", major,
               " with apt or libclang-cpp", version, " from conda-forge");
  }
  return "build rtkernels where LLVM 19 or later and its headers are installed";
}

std::unique_ptr<LlvmPlugin> load_plugin() {
  std::string path = settings().llvm_plugin_path;
  if (path.empty()) path = cat(own_folder(), '/', plugin_file);
  check_llvm_clash(path);
  const SharedLibrary library({.title = "the CPU's compiler",
                               .variable = "RTK_LLVM_PLUGIN_PATH",
                               .path = settings().llvm_plugin_path,
                               .names = {path},
                               .remedy = remedy_for(path)});
  const LlvmPlugin* (*table)() = nullptr;
  library.bind(table, LlvmPlugin::entry_point);
  if (table()->interface != LlvmPlugin::current_interface) {
    fail(ErrorKind::unavailable, library.path(), " belongs to another version of librtkernels");
  }
  return std::make_unique<LlvmPlugin>(*table());
}

class CpuCompiler final : public Compiler {
 public:
  const LlvmPlugin& plugin() { return plugin_.get(load_plugin); }

  std::string version() override { return plugin().version; }

  std::vector<std::string> flags(const Target& target) override {
    std::vector<std::string> flags{"-triple",
                                   plugin().triple,
                                   "-target-cpu",
                                   target.arch,
                                   "-std=c++20",
                                   "-O3",
                                   "-vectorize-loops",
                                   "-vectorize-slp",
                                   "-ffp-contract=off",
                                   "-relaxed-aliasing",
                                   "-fno-rtti",
                                   "-fstack-clash-protection",  // No frame can jump a guard page.
                                   "-pic-level",
                                   "2",
                                   "-w"};
    for (const std::string_view feature : split(target.features, ',')) {
      if (!feature.empty()) flags.insert(flags.end(), {"-target-feature", std::string(feature)});
    }
    return flags;
  }

  std::string compile(const Program& source, const Target& target) override {
    std::string object = run(source, target, false);
    // That table has the names of the sections too.
    const std::string_view names = elf_section(object, ".strtab");
    if (names.find(".tbss") != std::string_view::npos || names.find(".tdata") != std::string_view::npos)
      fail(ErrorKind::compile, "a kernel cannot have a thread_local variable; keep a task's state on its stack");
    if (names.find(".init_array") != std::string_view::npos) {
      fail(ErrorKind::compile,
           "a global variable has an initialiser that would have to run before the kernel; make it "
           "constexpr, or a static variable within a function");
    }
    return object;
  }

  Inspection inspect(const Program& source, const Target& target) override { return {run(source, target, true)}; }

 private:
  std::string run(const Program& source, const Target& target, bool assembly) {
    std::deque<std::string> paths;
    std::vector<LlvmPlugin::File> files{{"kernel.cpp", source.text.data(), source.text.size()}};
    for (const auto& [path, text] : source.headers)
      files.push_back({paths.emplace_back(path).c_str(), text.data(), text.size()});
    const std::vector<std::string> words = flags(target);
    const auto compile_files = plugin().compile;
    std::string result;
    bool compiled = false;
    on_large_stack(
        [&] { compiled = compile_files(files.data(), files.size(), c_strings(words).data(), assembly, into(result)); });
    if (!compiled) fail(ErrorKind::compile, version(), " failed:\n", trim(result));
    return result;
  }

  Once<LlvmPlugin> plugin_;
};

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(CpuCompiler& compiler)
      : compiler_(compiler),
        target_{.arch = compiler.plugin().cpu,
                .features = compiler.plugin().features,
                .max_blocks = INT64_MAX,
                .model = compiler.plugin().cpu} {}

  Device device() const override { return Device::cpu(); }
  const Target& target() const override { return target_; }
  Compiler& compiler() override { return compiler_; }

  Function load(const std::string& binary, const Instance& instance) override {
    std::string failure;
    void* const address = compiler_.plugin().load(binary.data(), binary.size(), instance.name.c_str(), into(failure));
    if (address == nullptr) fail(ErrorKind::compile, "cannot link ", instance.name, ": ", failure);
    start_workers(num_threads());
    return {address};
  }

  void launch(const Function& function, const Plan& plan, const Launch& options) override {
    const int threads = options.max_sms > 0 ? std::min(options.max_sms, num_threads()) : num_threads();
    run_tasks(reinterpret_cast<Task>(function.handle), plan.params(), plan.blocks, threads);
  }

  std::unique_ptr<Harness> harness() override { return make_cpu_harness(); }
  std::unique_ptr<Transport> transport() override { return make_cpu_transport(); }

 private:
  CpuCompiler& compiler_;
  Target target_;
};

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  Compiler& compiler() override { return compiler_; }
  bool owns(std::string_view arch) const override { return arch == name(); }
  Target target(std::string_view /*arch*/) override { return executor(0).target(); }
  int device_count() override { return 1; }

  Executor& executor(int index) override {
    if (index != 0) refuse("the CPU has index 0, not ", index);
    return executor_.get([this] { return std::make_unique<CpuExecutor>(compiler_); });
  }

 private:
  CpuCompiler compiler_;
  Once<CpuExecutor> executor_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace rtk
