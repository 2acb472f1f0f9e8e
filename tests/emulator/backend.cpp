#include "emulator/backend.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "backends/backends.h"
#include "base/files.h"
#include "core/source.h"
#include "emulator/machine.h"
#include "support/paths.h"

namespace emulator {
namespace {

using namespace rtk;

/// Host memory, of which kernels may touch only what has been uploaded to.
class Memory {
 public:
  void allow(const void* address, i64 bytes) {
    const std::scoped_lock lock(mutex_);
    if (!std::ranges::count(ranges_, address_of(address), &Range::begin)) {
      ranges_.push_back({address_of(address), address_of(address) + bytes});
    }
  }

  void forget(const void* address, i64 bytes) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(ranges_,
                  [&](const Range& range) { return range.begin - address_of(address) <= static_cast<u64>(bytes); });
  }

  std::vector<Range> ranges() {
    const std::scoped_lock lock(mutex_);
    return ranges_;
  }

 private:
  std::mutex mutex_;
  std::vector<Range> ranges_;
};

class CheckedHarness final : public Harness {
 public:
  CheckedHarness(std::unique_ptr<Harness> host, Memory& memory) : host_(std::move(host)), memory_(memory) {}
  CheckedHarness(const CheckedHarness&) = delete;
  CheckedHarness& operator=(const CheckedHarness&) = delete;
  ~CheckedHarness() override {
    for (const auto& [address, bytes] : allocations_) memory_.forget(address, bytes);
  }

  void* stream() override { return nullptr; }

  void* allocate(i64 bytes) override {
    void* const memory = allocations_.emplace_back(host_->allocate(bytes), bytes).first;
    if (bytes > INT32_MAX) memory_.allow(memory, bytes);  // Nobody will upload all of that.
    return memory;
  }

  void upload(void* to, const void* from, i64 bytes) override {
    memory_.allow(to, bytes);
    host_->upload(to, from, bytes);
  }

  void download(void* to, const void* from, i64 bytes) override { host_->download(to, from, bytes); }
  void copy(void* to, const void* from, i64 bytes) override { upload(to, from, bytes); }
  std::vector<double> time(const Action& enqueue, int repeats, const Action& meet) override {
    return host_->time(enqueue, repeats, meet);
  }

 private:
  std::unique_ptr<Harness> host_;
  Memory& memory_;
  std::vector<std::pair<void*, i64>> allocations_;
};

/// The files that stand in for cuda.cuh and hip.cuh.
const std::array<SourceFile, 2>& platform_files() {
  static const std::string hooks = read_file(test::source_path("tests/emulator/hooks.h"), INT32_MAX);
  static const std::string platform = read_file(test::source_path("tests/emulator/platform.cuh"), INT32_MAX);
  static const std::array<SourceFile, 2> files{{{"emulator/hooks.h", hooks}, {"emulator/platform.cuh", platform}}};
  return files;
}

class Emulator final : public Backend, public Executor, public Compiler {
 public:
  explicit Emulator(int wave_size)
      : platform_(cat("#define RT_WAVE_SIZE ", wave_size, "\n#include \"emulator/platform.cuh\"\n")) {
    const bool hopper = wave_size == 32;
    target_ = {.kind = hopper ? DeviceKind::cuda : DeviceKind::hip,
               .arch = cat("emulated", wave_size),
               .wave_size = wave_size,
               .shared_bytes = (hopper ? 227 : 64) << 10,
               .max_blocks = hopper ? INT32_MAX : 5,
               .has_clusters = hopper,
               .model = "emulator",
               .multiprocessors = 4};
  }

  std::string_view name() const override { return target_.arch; }
  bool owns(std::string_view arch) const override { return arch == target_.arch; }
  Target target(std::string_view /*arch*/) override { return target_; }
  int device_count() override { return 1; }
  Executor& executor(int /*index*/) override { return *this; }
  Compiler& compiler() override { return *this; }

  std::string version() override { return cpu().compiler().version(); }
  std::vector<std::string> flags(const Target& /*target*/) override {
    return {gather(platform_, platform_files()).hash().hex(), cpu().target().features, "baseline"};
  }
  Inspection inspect(const Program& /*source*/, const Target& /*target*/) override { return {}; }

  /// Unoptimised code compiles five times as fast, and the hooks are where the time goes anyway. But that pragma lets
  /// clang contract multiplies and adds, so it is used only with a processor that cannot: the first x86-64. That one
  /// also takes the software conversions.
  std::string compile(const Program& source, const Target& /*target*/) override {
    std::vector<SourceFile> files = source.headers;
    files.insert(files.end(), platform_files().begin(), platform_files().end());
#if defined(__x86_64__)
    return cpu().compiler().compile(gather("#pragma clang optimize off\n" + platform_ + source.text, files),
                                    {.arch = "x86-64"});
#else
    return cpu().compiler().compile(gather(platform_ + source.text, files), cpu().target());
#endif
  }

  Device device() const override { return {target_.kind, 0}; }
  const Target& target() const override { return target_; }

  Function load(const std::string& binary, const Instance& instance) override {
    if (instance.block.threads > max_block_threads || instance.block.shared_bytes > target_.shared_bytes) {
      fail(ErrorKind::device, "emulator: ", instance.name, " asks for more than a block can have");
    }
    Function function = cpu().load(binary, instance);
    const std::scoped_lock lock(mutex_);
    function.handle = &loaded_.emplace_back(reinterpret_cast<Entry>(function.handle), instance.block);
    return function;
  }

  void launch(const Function& function, const Plan& plan, const Launch& options) override {
    const auto& [entry, most] = *static_cast<const Loaded*>(function.handle);
    const BlockShape& block = plan.block;
    const bool capped = options.max_sms > 0 && options.max_sms < target_.multiprocessors;
    if (plan.blocks < 1 || plan.blocks > (capped ? options.max_sms : target_.max_blocks) ||
        plan.blocks % block.cluster != 0 || block.threads > most.threads || block.threads % target_.wave_size != 0 ||
        block.shared_bytes > most.shared_bytes || (block.cluster > 1 && !target_.has_clusters)) {
      fail(ErrorKind::device, "emulator: cannot launch ", plan.blocks, " blocks of ", block.threads, " threads and ",
           block.shared_bytes, " bytes, in clusters of ", block.cluster);
    }
    run_grid(entry, plan, target_.wave_size, memory_.ranges(), ++schedule_);
  }

  std::unique_ptr<Harness> harness() override { return std::make_unique<CheckedHarness>(cpu().harness(), memory_); }

  std::unique_ptr<Transport> transport() override { return cpu().transport(); }

 private:
  using Loaded = std::pair<Entry, BlockShape>;

  Executor& cpu() { return cpu_->executor(0); }

  std::unique_ptr<Backend> cpu_ = make_cpu_backend();
  std::string platform_;
  Target target_;
  Memory memory_;
  std::mutex mutex_;
  std::list<Loaded> loaded_;
  std::atomic<u64> schedule_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int wave_size) { return std::make_unique<Emulator>(wave_size); }

}  // namespace emulator
