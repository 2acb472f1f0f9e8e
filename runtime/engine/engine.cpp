#include "engine/engine.h"

#include <sched.h>

#include <algorithm>

#include "base/log.h"

namespace rtk {
namespace {

/// The slot of the tuned config that suits a problem, or else the slot itself.
Slot& choose(Slot& slot, const Problem& problem) {
  const auto* const list = slot.tuned.load(std::memory_order_acquire);
  const Slot::Tuned* const tuned = list != nullptr ? nearest(*list, problem) : nullptr;
  return tuned != nullptr ? *tuned->slot : slot;
}

[[noreturn]] void refuse_frozen(const Problem& problem, Device device) {
  fail(ErrorKind::frozen, problem.op->name, ": the runtime is frozen, and no kernel for this call was warmed up on ",
       device, " in the current context; add this line to the manifest: ", problem);
}

bool is_known_kind(Device device) { return device.kind >= DeviceKind::cpu && device.kind <= DeviceKind::hip; }

}  // namespace

Instance instantiate(const Need& need, const Target& target) {
  const Config guess = need.op->candidates(need.variant, target).front();
  return need.op->instantiate(need.variant, overlay(need.config, guess), target);
}

void Engine::run(const Call& call, const Launch& options) {
  const Problem problem = validate(call);
  check_launch(*problem.op, options);
  const Device device = call.tensors[0].device;
  if (!is_known_kind(device))
    problem.op->refuse("device kind ", static_cast<int>(device.kind), " is not cpu, cuda or hip");
  if (problem.is_empty() && !(problem.op->runs_empty && has_elements_to_write(call))) return;

  Executor* known = known_executor(device);
  if (known == nullptr && gate_.is_closed()) refuse_frozen(problem, device);
  Executor& chosen = known != nullptr ? *known : executor(device);
  const ContextScope context(chosen);
  const Kernel* kernel = &kernel_for(problem, chosen, context.id());
  if (options.max_sms > 0 && kernel->block.cluster > options.max_sms) {
    // Not even one of its clusters fits under the cap. The general variant has none.
    kernel = &find(
        problem, {{problem.op, problem.op->general(problem, chosen.target()), problem.config}, &chosen, context.id()});
  }
  launch(call, *kernel, chosen, options);
}

const Kernel& Engine::kernel_for(const Problem& problem, Executor& executor, u64 context) {
  return find(problem,
              {{problem.op, problem.op->classify(problem, executor.target()), problem.config}, &executor, context});
}

const Kernel& Engine::find(const Problem& problem, const Slot::Key& key) {
  if (Slot* const found = table_.find(key)) {
    Slot& chosen = choose(*found, problem);
    if (const Kernel* const kernel = chosen.kernel.peek()) {
      chosen.note_use(problem);
      return *kernel;
    }
  }
  return miss(problem, key);
}

void Engine::launch(const Call& call, const Kernel& kernel, Executor& executor, const Launch& options) {
  Plan plan(kernel.block);
  call.options.op->plan(call, kernel, executor.target(), options.max_sms, plan);
  if (plan.blocks == 0) return;
  executor.launch(kernel.function, plan, options);
  launches_[static_cast<unsigned>(sched_getcpu()) % launches_.size()].value.fetch_add(1, std::memory_order_relaxed);
}

const Kernel& Engine::miss(const Problem& problem, const Slot::Key& key) {
  if (!gate_.is_closed()) {
    if (const Gate::Pass pass(gate_); pass) {
      Slot& chosen = choose(slot(key), problem);
      const Kernel& kernel = load(chosen.key.need, *key.executor, key.context, OnDamage::warn);
      chosen.note_use(problem);
      return kernel;
    }
  }
  return stand_in(problem, key);
}

/// What a frozen engine has instead: the variant's default in place of a tuned config, or else the general variant.
const Kernel& Engine::stand_in(const Problem& problem, const Slot::Key& key) {
  const u64 tag = key.hash() | 1;
  for (u64 probe = 0;
       probe < unserved_.size() && !unserved_[(tag / 2 + probe) % unserved_.size()].note(problem, tag);) {
    ++probe;
  }
  Slot::Key general = key;
  general.need.variant = problem.op->general(problem, key.executor->target());
  for (const Slot::Key& other : {key, general}) {
    const Slot* const found = table_.find(other);
    if (const Kernel* const kernel = found != nullptr ? found->kernel.peek() : nullptr) {
      fallbacks_.fetch_add(1, std::memory_order_relaxed);
      return *kernel;
    }
  }
  refuse_frozen(problem, key.executor->device());
}

const Kernel& Engine::load(const Need& need, Executor& executor, u64 context, OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "load a kernel");
  return slot({need, &executor, context}).kernel.get([&] {
    const Instance instance = instantiate(need, executor.target());
    const std::string& code = binary(instance, executor.target(), executor.compiler(), on_damage);
    const Function& function = functions_.get({&executor, context, &code}, [&] {
      const Function loaded = executor.load(code, instance);
      ++loads_;
      log(LogLevel::debug, "loaded ", instance.name, " on ", executor.device());
      return loaded;
    });
    return std::make_unique<Kernel>(Kernel{need.variant, instance.config, instance.block, function});
  });
}

const std::string& Engine::binary(const Instance& instance, const Target& target, Compiler& compiler,
                                  OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "compile");
  return binaries_.get(Unit(instance, target, compiler), on_damage);
}

Slot& Engine::slot(const Slot::Key& key) {
  if (Slot* const found = table_.find(key)) return *found;
  const std::scoped_lock lock(mutex_);
  if (!tunings_) refresh_tunings(OnDamage::warn);
  auto fresh = std::make_unique<Slot>(key);
  attach_tunings(*fresh);
  return table_.add(std::move(fresh));
}

void Engine::attach_tunings(Slot& slot) {
  const Need& need = slot.key.need;
  if (need.config != Config{} || !tunings_) return;
  std::vector<Slot::Tuned> list;
  Executor& executor = *slot.key.executor;
  for (const TuningRecord& record :
       within_reach(tunings_for(*tunings_, *need.op, need.variant, executor.target()), executor.compiler())) {
    Slot::Key key = slot.key;
    key.need.config = record.config;
    list.push_back({record.problem, record.config == Config{} ? &slot : &this->slot(key)});
  }
  const auto* const present = slot.tuned.load();
  if (present != nullptr ? *present == list : list.empty()) return;
  slot.tuned = &tuned_lists_.emplace_back(std::move(list));
}

std::vector<TuningRecord> Engine::refresh_tunings(OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "read tuning files");
  const std::scoped_lock lock(mutex_);
  try {
    tunings_ = load_tunings(ops_);
  } catch (const Error& error) {
    if (on_damage == OnDamage::fail) throw;
    log(LogLevel::warn, error.what(), "; default configs are used");
    tunings_.emplace();
  }
  for (Slot* const present : table_.slots()) attach_tunings(*present);
  return *tunings_;
}

void Engine::tuning_files_changed() {
  tunings_are_stale_ = true;
  if (const Gate::Pass pass(gate_); pass && tunings_are_stale_.exchange(false)) refresh_tunings(OnDamage::warn);
}

void Engine::unfreeze() {
  gate_.open();
  if (tunings_are_stale_) tuning_files_changed();
}

Executor* Engine::known_executor(Device device) const {
  if (device.index < 0 || device.index >= max_devices) return nullptr;
  return executors_[static_cast<int>(device.kind)][device.index].load(std::memory_order_acquire);
}

Executor& Engine::executor(Device device) {
  if (!is_known_kind(device)) refuse("device kind ", static_cast<int>(device.kind), " is not cpu, cuda or hip");
  if (Executor* const known = known_executor(device)) return *known;
  const Gate::Pass pass(gate_);
  require(pass, cat("open ", device));
  const int kind = static_cast<int>(device.kind);
  Executor& opened = backends_[kind]->executor(device.index);
  executors_[kind].at(device.index).store(&opened, std::memory_order_release);
  return opened;
}

void Engine::require(const Gate::Pass& pass, std::string_view action) {
  if (!pass) fail(ErrorKind::frozen, "cannot ", action, " while the runtime is frozen; unfreeze it first");
}

std::vector<Problem> Engine::used() const {
  std::vector<Problem> problems;
  const auto take = [&](const Sighting& sighting) {
    if (const Problem* const problem = sighting.problem()) problems.push_back(*problem);
  };
  for (const Slot* present : table_.slots()) std::ranges::for_each(present->used, take);
  std::ranges::for_each(unserved_, take);
  return problems;
}

rt::Stats Engine::stats() const {
  rt::Stats stats{
      .compiles = binaries_.compiles(), .disk_hits = binaries_.disk_hits(), .loads = loads_, .fallbacks = fallbacks_};
  for (const Counter& counter : launches_) stats.launches += counter.value.load(std::memory_order_relaxed);
  return stats;
}

std::vector<const Op*> Engine::ops() const {
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  return ops_;
}

void Engine::add_op(const Op& op) {
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(ops_, op.name, &Op::name) != ops_.end()) op.refuse("an op of this name is already registered");
  ops_.push_back(&op);
  tunings_.reset();  // The files may have records for it.
}

}  // namespace rtk
