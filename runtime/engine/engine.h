// Dispatch: from a call to a loaded kernel to a launch. It names no op and no backend.
#pragma once

#include <array>
#include <mutex>
#include <tuple>

#include "base/spare_threads.h"
#include "base/spread_counter.h"
#include "cache/binaries.h"
#include "core/op.h"
#include "engine/bad_indices.h"
#include "engine/gate.h"
#include "engine/kernel_table.h"
#include "engine/tunings.h"
#include "engine/usage.h"

namespace rtk {

/// The template instantiation for a request. The op's best guess fills in the zeros of its config.
Instance instantiate(const Request& request, const Target& target);

/// The variant that serves a closed problem once it has been warmed up: the sized one, if there is one.
Variant best_variant(const Problem& problem, const Target& target);

/// A server has a few hidden sizes. More than this for one variant are the shapes of its requests, and compiling for
/// each would never end.
inline constexpr int most_sizes_of_variant = 16;

class Engine {
 public:
  /// In the order of DeviceKind.
  using Backends = std::array<std::unique_ptr<Backend>, 3>;

  Engine(Backends backends, std::vector<const Op*> ops) : backends_(std::move(backends)), ops_(std::move(ops)) {}

  /// Once its kernel is loaded, this is validation, one lookup and the launch: no allocation and no lock.
  void run(const Call& call, const Launch& options);

  // ---- The parts of a call, for warm-up, tuning and tests. Those that take an executor need its context entered.

  Executor& executor(Device device);

  /// The kernel that `run` would use if nothing compiled in the background.
  const Kernel& kernel_for(const Problem& problem, Executor& executor, u64 context);

  /// The same after a warm-up that named the problem's sizes, as far as kernels may be compiled.
  const Kernel& load_sized(const Problem& problem, Executor& executor, u64 context);

  /// Compiles and loads as needed. If the context cannot hold the kernel's cluster, the kernel has a smaller one.
  const Kernel& load(const Request& request, Executor& executor, u64 context, OnDamage on_damage = OnDamage::fail);

  /// The same for warm-up, after which calls of that variant compile nothing.
  void warm(const Request& request, Executor& executor, u64 context);

  const std::string& binary(const Instance& instance, const Target& target, Compiler& compiler,
                            OnDamage on_damage = OnDamage::fail);

  /// Warns if there is a bundle and the request's kernel is not in it. `line` is the call that needed it, if one did.
  void check_bundled(const Request& request, Executor& executor, const Problem* line = nullptr);

  void launch(const Call& call, const Kernel& kernel, Executor& executor, const Launch& options);

  // ---- Life cycle.

  /// Reads the tuning files again, and puts their records in force. It loads no kernel.
  std::vector<TuningRecord> refresh_tunings(OnDamage on_damage = OnDamage::fail);

  /// The same, but put off until `unfreeze` if the engine is frozen.
  void tuning_files_changed();

  Gate& gate() { return gate_; }

  /// Finishes what calls have asked for in the background, and closes the gate.
  void freeze();
  void unfreeze();

  /// Finishes the same, and compiles nothing in the background for as long as the result lives. Until then no call
  /// loads a kernel unless it has none.
  std::shared_ptr<void> pause_background();

  bool is_background_idle() { return spare_threads_.is_idle(); }

  /// Throws unless `pass` was granted.
  static void require(const Gate::Pass& pass, std::string_view action);

  /// The manifest that would have warmed up every call so far.
  std::vector<Problem> used() const;

  /// The lines of the calls that a frozen engine served with a slower kernel.
  std::vector<Problem> fallen_back() const { return usage_.fallen_back(); }

  /// Without `fell_back`.
  rt::Stats stats() const;

  // ---- What it was given.

  const Backends& backends() const { return backends_; }
  std::vector<const Op*> ops() const;

  /// The op must outlive the engine. With `replace` it takes the place of any that has its name. That one can still be
  /// run, but no problem text names it.
  void add_op(const Op& op, bool replace = false);

 private:
  Executor* known_executor(Device device) const;

  /// A call, as the search for its kernel sees it.
  struct Need {
    const Problem& problem;
    Slot::Key key;
    const Launch* options = nullptr;  // Null if it is to wait for its own kernel.
    bool tuned = true;

    bool takes_sized() const { return options == nullptr || options->max_sms == 0; }
  };

  static Slot::Key key_of(const Problem& problem, Executor& executor, u64 context);
  static Slot::Key general_key(const Need& need);
  static std::optional<Slot::Key> sized_key(const Slot& unsized, const Problem& problem);

  /// The slot of the tuned config that suits a problem, or else the slot itself.
  Slot& choose(Slot& slot, const Problem& problem);

  void run_from(const Slot& slot, const Call& call, const Problem& problem, const Launch& options);

  // The slots that these return have their kernels loaded.
  Slot& find(const Need& need);
  Slot& miss(const Need& need);
  Slot& fall_back(const Need& need);
  Slot* stand_in(const Need& need) const;
  Slot& wait_for(Slot& slot, const Need& need);

  // background.cpp.
  bool may_defer(const Need& need) const;
  Slot* serve_meanwhile(Slot* own, Slot* sized, const Need& need);
  Slot& best_slot(Slot& own, const Problem& problem);
  Slot& start_background(const Need& need);
  void queue_line(const Need& need);
  void queue(Slot& slot, SpareThreads::Turn turn);
  void prepare(Slot& slot) noexcept;
  void finish_background();

  // clusters.cpp.
  Slot& within_cluster(const Problem& problem, const Slot& wide, int most_blocks);
  Slot* lower_cluster(Slot::Key key, int most_blocks, OnDamage on_damage);
  void load_lowered(const Slot::Key& key, OnDamage on_damage);

  const Compiled& compile(Slot& slot, OnDamage on_damage);
  const Kernel& load(Slot& slot, OnDamage on_damage);
  void count_fallback(const Problem& line, const Slot::Key& key);
  [[noreturn]] void refuse_frozen(const Problem& problem, Device device);
  Slot& slot(const Slot::Key& key);
  void attach_tunings(Slot& slot);

  Backends backends_;
  std::array<std::array<std::atomic<Executor*>, max_devices>, std::tuple_size_v<Backends>> executors_{};
  KernelTable table_;
  Gate gate_;
  Binaries binaries_;
  BadIndices bad_indices_;
  OncePerKey<std::tuple<const Executor*, u64, const std::string*>, Function> functions_;

  mutable std::recursive_mutex mutex_;  // For the next four, and for adding a slot.
  std::vector<const Op*> ops_;
  std::vector<const Op*> replaced_ops_;  // They live on for their handles, and a leak checker finds them here.
  std::optional<std::vector<TuningRecord>> tunings_;
  std::vector<std::unique_ptr<const Slot::Tuned>> replaced_lists_;  // A call may still be reading one.

  Usage usage_;
  std::array<std::atomic<u64>, 256> warned_keys_{};  // Hashes of what a frozen engine lacked.
  SpreadCounter launches_;
  SpreadCounter list_readers_;
  std::atomic<bool> tunings_are_stale_ = false;
  std::atomic<u64> loads_ = 0;
  std::atomic<u64> fallbacks_ = 0;
  std::atomic<u64> refusals_ = 0;
  std::atomic<u64> stand_ins_ = 0;
  std::atomic<u64> stalls_ = 0;
  std::atomic<double> stall_seconds_ = 0;

  const std::shared_ptr<void> pauses_ = std::make_shared<char>();
  SpareThreads spare_threads_;  // Last, so that its jobs end before anything that they use.
};

}  // namespace rtk
