#include "engine/engine.h"

#include <algorithm>

#include "base/log.h"

namespace rtk {
namespace {

Slot::Key key_of(const Problem& problem, Executor& executor, u64 context) {
  return {{problem.op, problem.op->classify(problem, executor.target()), problem.config}, &executor, context};
}

[[noreturn]] void refuse_frozen(const Problem& problem, Device device) {
  fail(ErrorKind::frozen, problem.op->name, ": the runtime is frozen, and no kernel for this call was warmed up on ",
       device, " in the current context; add this line to the manifest: ", problem);
}

bool is_known_kind(Device device) { return device.kind >= DeviceKind::cpu && device.kind <= DeviceKind::hip; }

}  // namespace

Instance instantiate(const Request& request, const Target& target) {
  const Config guess = request.op->candidates(request.variant, target).front();
  return request.op->instantiate(request.variant, overlay(request.config, guess), target);
}

Variant best_variant(const Problem& problem, const Target& target) {
  const Variant variant = problem.op->classify(problem, target);
  return problem.op->sized(variant, problem).value_or(variant);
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
  const Slot::Key key = key_of(problem, chosen, context.id());
  const Slot& found = find(problem, key);
  try {
    run_from(found, call, problem, options);
  } catch (const Error& error) {
    // The nearest record may be for other sizes, and a template's geometry may refuse its config for these.
    if (error.kind() != ErrorKind::invalid_argument || found.key.request.config == problem.config) throw;
    run_from(find(problem, key, false), call, problem, options);
  }
}

void Engine::run_from(const Slot& slot, const Call& call, const Problem& problem, const Launch& options) {
  const Kernel* kernel = options.max_sms > 0 ? slot.kernel.peek() : &sized_if_loaded(slot, problem);
  const int most_blocks = std::min(options.max_sms > 0 ? options.max_sms : INT32_MAX, kernel->function.max_cluster);
  if (kernel->block.cluster > most_blocks) kernel = within_cluster(problem, slot, most_blocks).kernel.peek();
  launch(call, *kernel, *slot.key.executor, options);
}

Slot& Engine::choose(Slot& slot, const Problem& problem) {
  if (slot.tuned.load(std::memory_order_relaxed) == nullptr) return slot;
  std::atomic<u64>& readers = list_readers_.here();
  ++readers;
  const Slot::Tuned& tuned = *slot.tuned.load();
  const int position = tuned.index.find(problem);
  Slot& chosen = position != TuningIndex::none ? *tuned.winners[position] : slot;
  --readers;
  return chosen;
}

const Kernel& Engine::kernel_for(const Problem& problem, Executor& executor, u64 context) {
  return sized_if_loaded(find(problem, key_of(problem, executor, context)), problem);
}

const Kernel& Engine::load_sized(const Problem& problem, Executor& executor, u64 context) {
  const Slot& unsized = find(problem, key_of(problem, executor, context));
  const Request& request = unsized.key.request;
  const std::optional<Variant> sized = problem.op->sized(request.variant, problem);
  if (sized && !gate_.is_closed() && is_present(executor.compiler()))
    load({problem.op, *sized, request.config}, executor, context);
  return sized_if_loaded(unsized, problem);
}

const Kernel& Engine::sized_if_loaded(const Slot& unsized, const Problem& problem) const {
  if (const std::optional<Variant> variant = problem.op->sized(unsized.key.request.variant, problem)) {
    Slot::Key key = unsized.key;
    key.request.variant = *variant;
    const Slot* const found = table_.find(key);
    if (const Kernel* const kernel = found != nullptr ? found->kernel.peek() : nullptr) return *kernel;
  }
  return *unsized.kernel.peek();
}

Slot& Engine::find(const Problem& problem, const Slot::Key& key, bool tuned) {
  if (Slot* const found = table_.find(key)) {
    Slot& chosen = tuned ? choose(*found, problem) : *found;
    if (chosen.kernel.peek() != nullptr) {
      chosen.note_use(problem);
      return chosen;
    }
  }
  return miss(problem, key, tuned);
}

void Engine::launch(const Call& call, const Kernel& kernel, Executor& executor, const Launch& options) {
  Plan plan(kernel.block);
  plan.is_dependent = options.pdl;
  call.options.op->plan(call, kernel, executor.target(), options.max_sms, plan);
  if (plan.blocks == 0) return;
  executor.launch(kernel.function, plan, options);
  launches_.here().fetch_add(1, std::memory_order_relaxed);
}

Slot& Engine::miss(const Problem& problem, const Slot::Key& key, bool tuned) {
  if (!gate_.is_closed()) {
    if (const Gate::Pass pass(gate_); pass) {
      Slot& chosen = tuned ? choose(slot(key), problem) : slot(key);
      load(chosen.key.request, *key.executor, key.context, OnDamage::warn);
      check_bundled(chosen.key.request, *key.executor, &problem);
      chosen.note_use(problem);
      return chosen;
    }
  }
  return stand_in(problem, key);
}

/// Returns whether the key is new.
bool Engine::note_unserved(const Problem& problem, const Slot::Key& key) {
  const u64 tag = key.hash() | 1;
  for (u64 probe = 0; probe < unserved_.size(); ++probe) {
    const FirstProblem::Noted noted = unserved_[(tag / 2 + probe) % unserved_.size()].note(problem, tag);
    if (noted != FirstProblem::Noted::another) return noted == FirstProblem::Noted::now;
  }
  return false;
}

void Engine::warn_of_fallback(const Problem& line) {
  log(LogLevel::warn, line.op->name,
      ": the runtime is frozen, and a slower kernel stands in for one that was not warmed up; "
      "add this line to the manifest: ",
      line);
}

/// What a frozen engine has instead: the variant's default in place of a tuned config, or else the general variant.
Slot& Engine::stand_in(const Problem& problem, const Slot::Key& key) {
  const bool is_new = note_unserved(problem, key);
  Slot::Key general = key;
  general.request.variant = problem.op->general(problem, key.executor->target());
  for (const Slot::Key& other : {key, general}) {
    if (Slot* const found = table_.find(other); found != nullptr && found->kernel.peek() != nullptr) {
      fallbacks_.fetch_add(1, std::memory_order_relaxed);
      if (is_new) warn_of_fallback(problem);
      return *found;
    }
  }
  refuse_frozen(problem, key.executor->device());
}

const Kernel& Engine::load(const Request& request, Executor& executor, u64 context, OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "load a kernel");
  return slot({request, &executor, context}).kernel.get([&] {
    const Instance instance = instantiate(request, executor.target());
    const std::string& code = binary(instance, executor.target(), executor.compiler(), on_damage);
    const Function& function = functions_.get({&executor, context, &code}, [&] {
      const Function loaded = executor.load(code, instance);
      ++loads_;
      log(LogLevel::debug, "loaded ", instance.name, " on ", executor.device());
      return loaded;
    });
    if (instance.block.cluster > function.max_cluster) {
      if (const Slot* const lowered = lower_cluster({request, &executor, context}, function.max_cluster, on_damage))
        return std::make_unique<Kernel>(*lowered->kernel.peek());
    }
    u64* const bad_indices = instance.counts_bad_indices ? bad_indices_.counter_of(executor, context) : nullptr;
    return std::make_unique<Kernel>(
        Kernel{request.variant, instance.config, instance.block, function, bad_indices, instance.notes});
  });
}

const std::string& Engine::binary(const Instance& instance, const Target& target, Compiler& compiler,
                                  OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "compile");
  return binaries_.get(TranslationUnit(instance, target, compiler), on_damage);
}

void Engine::check_bundled(const Request& request, Executor& executor, const Problem* line) {
  const Gate::Pass pass(gate_);
  if (!pass || settings().bundle.empty()) return;
  const Target& target = executor.target();
  binaries_.check_bundled(TranslationUnit(instantiate(request, target), target, executor.compiler()),
                          line != nullptr ? cat(*line) : "");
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
  const Request& request = slot.key.request;
  if (request.config != Config{} || !tunings_) return;
  std::vector<Problem> problems;
  std::vector<Slot*> winners;
  Executor& executor = *slot.key.executor;
  for (const TuningRecord& record :
       within_reach(tunings_for(*tunings_, *request.op, request.variant, executor.target()), executor.compiler())) {
    Slot::Key key = slot.key;
    key.request.config = record.config;
    problems.push_back(record.problem);
    winners.push_back(record.config == Config{} ? &slot : &this->slot(key));
  }
  const Slot::Tuned* const present = slot.tuned.load();
  if (present != nullptr ? present->index.problems() == problems && present->winners == winners : problems.empty())
    return;
  replaced_lists_.emplace_back(slot.tuned.exchange(new Slot::Tuned(std::move(problems), std::move(winners))));
  // A reader counts itself before it loads the pointer, so any that is not counted now gets the new list.
  if (list_readers_.total() == 0) replaced_lists_.clear();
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
  const auto take = [&](const FirstProblem& first) {
    if (const Problem* const problem = first.problem()) problems.push_back(*problem);
  };
  for (const Slot* present : table_.slots()) std::ranges::for_each(present->used, take);
  std::ranges::for_each(unserved_, take);
  // The text of a replaced op's problem would be read as its successor's, whose fields may differ.
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  std::erase_if(problems, [&](const Problem& problem) { return std::ranges::count(replaced_ops_, problem.op) > 0; });
  return problems;
}

rt::Stats Engine::stats() const {
  return {binaries_.compiles(), binaries_.disk_hits(), loads_, launches_.total(), fallbacks_, bad_indices_.total()};
}

std::vector<const Op*> Engine::ops() const {
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  return ops_;
}

void Engine::add_op(const Op& op, bool replace) {
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  if (const auto namesake = std::ranges::find(ops_, op.name, &Op::name); namesake == ops_.end()) {
    ops_.push_back(&op);
  } else if (replace) {
    replaced_ops_.push_back(*namesake);
    *namesake = &op;
  } else {
    op.refuse("an op of this name is already registered");
  }
  tunings_.reset();  // The files may have records for it.
}

}  // namespace rtk
