// Dispatch: from a call to a loaded kernel to a launch. It names no op and no backend.
#pragma once

#include <array>
#include <mutex>
#include <tuple>

#include "base/spread_counter.h"
#include "cache/binaries.h"
#include "core/op.h"
#include "engine/bad_indices.h"
#include "engine/gate.h"
#include "engine/kernel_table.h"
#include "engine/tunings.h"

namespace rtk {

/// The template instantiation for a request. The op's best guess fills in the zeros of its config.
Instance instantiate(const Request& request, const Target& target);

/// The variant that serves a closed problem once it has been warmed up: the sized one, if there is one.
Variant best_variant(const Problem& problem, const Target& target);

class Engine {
 public:
  /// In the order of DeviceKind.
  using Backends = std::array<std::unique_ptr<Backend>, 3>;

  Engine(Backends backends, std::vector<const Op*> ops) : backends_(std::move(backends)), ops_(std::move(ops)) {}

  /// Once its kernel is loaded, this is validation, one lookup and the launch: no allocation and no lock.
  void run(const Call& call, const Launch& options);

  // ---- The parts of a call, for warm-up, tuning and tests. Those that take an executor need its context entered.

  Executor& executor(Device device);

  /// The kernel that `run` would use.
  const Kernel& kernel_for(const Problem& problem, Executor& executor, u64 context);

  /// The same after a warm-up that named the problem's sizes, as far as kernels may be compiled.
  const Kernel& load_sized(const Problem& problem, Executor& executor, u64 context);

  /// Compiles and loads as needed. If the context cannot hold the kernel's cluster, the kernel has a smaller one.
  const Kernel& load(const Request& request, Executor& executor, u64 context, OnDamage on_damage = OnDamage::fail);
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
  void unfreeze();

  /// Throws unless `pass` was granted.
  static void require(const Gate::Pass& pass, std::string_view action);

  /// A problem for each kernel that a call has asked for.
  std::vector<Problem> used() const;

  rt::Stats stats() const;

  // ---- What it was given.

  const Backends& backends() const { return backends_; }
  std::vector<const Op*> ops() const;

  /// The op must outlive the engine. With `replace` it takes the place of any that has its name. That one can still be
  /// run, but no problem text names it.
  void add_op(const Op& op, bool replace = false);

 private:
  Executor* known_executor(Device device) const;

  const Kernel& sized_if_loaded(const Slot& unsized, const Problem& problem) const;

  /// The slot of the tuned config that suits a problem, or else the slot itself.
  Slot& choose(Slot& slot, const Problem& problem);

  void run_from(const Slot& slot, const Call& call, const Problem& problem, const Launch& options);

  // The slots that these return have their kernels loaded.
  Slot& find(const Problem& problem, const Slot::Key& key, bool tuned = true);
  Slot& miss(const Problem& problem, const Slot::Key& key, bool tuned);
  Slot& stand_in(const Problem& problem, const Slot::Key& key);
  Slot& within_cluster(const Problem& problem, const Slot& wide, int most_blocks);
  Slot* lower_cluster(Slot::Key key, int most_blocks, OnDamage on_damage);

  void load_lowered(const Slot::Key& key, OnDamage on_damage);
  static void warn_of_fallback(const Problem& line);
  bool note_unserved(const Problem& problem, const Slot::Key& key);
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

  std::array<FirstProblem, 256> unserved_;  // What a frozen engine lacked.
  SpreadCounter launches_;
  SpreadCounter list_readers_;
  std::atomic<bool> tunings_are_stale_ = false;
  std::atomic<u64> loads_ = 0;
  std::atomic<u64> fallbacks_ = 0;
};

}  // namespace rtk
