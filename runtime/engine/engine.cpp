#include "engine/engine.h"

#include <algorithm>

#include "base/log.h"
#include "base/stopwatch.h"

namespace rtk {
namespace {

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
  if (known == nullptr && gate_.is_closed()) {
    usage_.note(problem, {});
    refuse_frozen(problem, device);
  }
  Executor& chosen = known != nullptr ? *known : executor(device);
  const ContextScope context(chosen);
  usage_.note(problem, chosen.target());
  Need need{problem, key_of(problem, chosen, context.id()), &options};
  const Slot& found = find(need);
  try {
    run_from(found, call, problem, options);
  } catch (const Error& error) {
    // The nearest record may be for other sizes, and a template's geometry may refuse its config for these.
    if (error.kind() != ErrorKind::invalid_argument || found.key.request.config == problem.config) throw;
    need.tuned = false;
    run_from(find(need), call, problem, options);
  }
}

void Engine::run_from(const Slot& slot, const Call& call, const Problem& problem, const Launch& options) {
  const Kernel* kernel = slot.kernel.peek();
  const int most_blocks = std::min(options.max_sms > 0 ? options.max_sms : INT32_MAX, kernel->function.max_cluster);
  if (kernel->block.cluster > most_blocks) kernel = within_cluster(problem, slot, most_blocks).kernel.peek();
  launch(call, *kernel, *slot.key.executor, options);
}

Slot::Key Engine::key_of(const Problem& problem, Executor& executor, u64 context) {
  return {{problem.op, problem.op->classify(problem, executor.target()), problem.config}, &executor, context};
}

Slot::Key Engine::general_key(const Need& need) {
  Slot::Key key = need.key;
  key.request.variant = need.problem.op->general(need.problem, key.executor->target());
  return key;
}

std::optional<Slot::Key> Engine::sized_key(const Slot& unsized, const Problem& problem) {
  const std::optional<Variant> variant = problem.op->sized(unsized.key.request.variant, problem);
  if (!variant) return {};
  Slot::Key key = unsized.key;
  key.request.variant = *variant;
  return key;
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
  usage_.note(problem, executor.target());
  return *find({problem, key_of(problem, executor, context)}).kernel.peek();
}

const Kernel& Engine::load_sized(const Problem& problem, Executor& executor, u64 context) {
  const Need need{problem, key_of(problem, executor, context)};
  if (const Gate::Pass pass(gate_); pass && is_present(executor.compiler())) {
    if (const auto sized = sized_key(choose(slot(need.key), problem), problem)) load(slot(*sized), OnDamage::fail);
  }
  return *find(need).kernel.peek();
}

Slot& Engine::find(const Need& need) {
  Slot* own = table_.find(need.key);
  Slot* sized = nullptr;
  if (own != nullptr) {
    if (need.tuned) own = &choose(*own, need.problem);
    const std::optional<Slot::Key> key = need.takes_sized() ? sized_key(*own, need.problem) : std::nullopt;
    if (key) sized = table_.find(*key);
    if (sized != nullptr && sized->is_loaded()) return *sized;
    const bool is_final =
        !key || own->is_warmed || (sized != nullptr ? sized->has_failed.load() : own->sizes >= most_sizes_of_variant);
    if (own->is_loaded() && (is_final || !may_defer(need))) return *own;
  }
  if (!may_defer(need)) return miss(need);
  Slot* const served = serve_meanwhile(own, sized, need);
  return served != nullptr ? *served : start_background(need);
}

void Engine::launch(const Call& call, const Kernel& kernel, Executor& executor, const Launch& options) {
  for (int phase = 0;; ++phase) {
    Plan plan(kernel.block);
    plan.is_dependent = options.pdl;
    plan.phase = phase;
    call.options.op->plan(call, kernel, executor.target(), options.max_sms, plan);
    if (plan.blocks != 0) {
      executor.launch(kernel.function, plan, options);
      launches_.here().fetch_add(1, std::memory_order_relaxed);
    }
    if (plan.is_last) return;
  }
}

Slot& Engine::miss(const Need& need) {
  // Nothing more can be loaded, and a call that was served a moment ago should still be.
  if (Slot* const other = is_exiting() ? stand_in(need) : nullptr) return *other;
  if (!gate_.is_closed()) {
    if (const Gate::Pass pass(gate_); pass) {
      Slot& own = wait_for(need.tuned ? choose(slot(need.key), need.problem) : slot(need.key), need);
      check_bundled(own.key.request, *own.key.executor, &need.problem);
      return own;
    }
  }
  return fall_back(need);
}

/// Loads a kernel for a call. That is a stall unless its code is at hand.
Slot& Engine::wait_for(Slot& slot, const Need& need) {
  const bool stalls = need.options != nullptr && slot.compiled.peek() == nullptr;
  const Stopwatch stopwatch;
  load(slot, OnDamage::warn);
  if (stalls) {
    ++stalls_;
    stall_seconds_ += stopwatch.seconds();
  }
  if (Slot& general = this->slot(general_key(need)); &slot != &general && !slot.is_listed.exchange(true)) {
    slot.next_relative = general.first_relative;
    while (!general.first_relative.compare_exchange_weak(slot.next_relative, &slot)) {
    }
  }
  return slot;
}

/// A loaded kernel that gives the same bytes as the call's own: the variant's default in place of a tuned config, one
/// for another token count, or else the general variant. It takes no lock.
Slot* Engine::stand_in(const Need& need) const {
  if (Slot* const untuned = table_.find(need.key); untuned != nullptr && untuned->is_loaded()) return untuned;
  Slot* const general = table_.find(general_key(need));
  if (general == nullptr) return nullptr;
  const Op& op = *need.problem.op;
  if (need.takes_sized() && !op.may_be_inexact) {
    for (Slot* relative = general->first_relative; relative != nullptr; relative = relative->next_relative) {
      if (op.serves(relative->key.request.variant, need.problem, need.key.executor->target())) return relative;
    }
  }
  return general->is_loaded() ? general : nullptr;
}

Slot& Engine::fall_back(const Need& need) {
  Slot* const other = stand_in(need);
  if (other == nullptr) refuse_frozen(need.problem, need.key.executor->device());
  count_fallback(need.problem, need.key);
  return *other;
}

/// The first for each key is logged.
void Engine::count_fallback(const Problem& line, const Slot::Key& key) {
  fallbacks_.fetch_add(1, std::memory_order_relaxed);
  if (Usage::Line* const noted = usage_.note(line, key.executor->target()))
    noted->fell_back.store(true, std::memory_order_relaxed);
  const u64 tag = key.hash() | 1;
  for (u64 probe = 0; probe < warned_keys_.size(); ++probe) {
    std::atomic<u64>& place = warned_keys_[(tag / 2 + probe) % warned_keys_.size()];
    u64 held = place.load(std::memory_order_relaxed);
    if (held == 0 && place.compare_exchange_strong(held, tag)) {
      return log(LogLevel::warn, line.op->name,
                 ": the runtime is frozen, and a slower kernel stands in for one that was not warmed up; "
                 "add this line to the manifest: ",
                 line);
    }
    if (held == tag) return;
  }
}

void Engine::refuse_frozen(const Problem& problem, Device device) {
  refusals_.fetch_add(1, std::memory_order_relaxed);
  fail(ErrorKind::frozen, problem.op->name, ": the runtime is frozen, and no kernel for this call was warmed up on ",
       device, " in the current context; add this line to the manifest: ", problem);
}

const Kernel& Engine::load(const Request& request, Executor& executor, u64 context, OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "load a kernel");
  return load(slot({request, &executor, context}), on_damage);
}

void Engine::warm(const Request& request, Executor& executor, u64 context) {
  load(request, executor, context);
  slot({request, &executor, context}).is_warmed = true;
}

const Compiled& Engine::compile(Slot& slot, OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  require(pass, "compile");
  return slot.compiled.get([&] {
    Executor& executor = *slot.key.executor;
    Instance instance = instantiate(slot.key.request, executor.target());
    const std::string& code = binary(instance, executor.target(), executor.compiler(), on_damage);
    return std::make_unique<Compiled>(Compiled{std::move(instance), &code});
  });
}

/// It needs a pass, and the slot's context entered.
const Kernel& Engine::load(Slot& slot, OnDamage on_damage) {
  return slot.kernel.get([&] {
    const Compiled& compiled = compile(slot, on_damage);
    const Instance& instance = compiled.instance;
    Executor& executor = *slot.key.executor;
    const Function& function = functions_.get({&executor, slot.key.context, compiled.code}, [&] {
      const Function loaded = executor.load(*compiled.code, instance);
      ++loads_;
      log(LogLevel::debug, "loaded ", instance.name, " on ", executor.device());
      return loaded;
    });
    if (instance.block.cluster > function.max_cluster) {
      if (const Slot* const lowered = lower_cluster(slot.key, function.max_cluster, on_damage))
        return std::make_unique<Kernel>(*lowered->kernel.peek());
    }
    u64* const bad_indices =
        instance.counts_bad_indices ? bad_indices_.counter_of(executor, slot.key.context) : nullptr;
    return std::make_unique<Kernel>(
        Kernel{slot.key.request.variant, instance.config, instance.block, function, bad_indices, instance.notes});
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

void Engine::freeze() {
  finish_background();
  gate_.close();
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
  std::vector<Problem> problems = usage_.manifest();
  // The text of a replaced op's problem would be read as its successor's, whose fields may differ.
  const NoFork no_fork;
  const std::scoped_lock lock(mutex_);
  std::erase_if(problems, [&](const Problem& problem) { return std::ranges::count(replaced_ops_, problem.op) > 0; });
  return problems;
}

rt::Stats Engine::stats() const {
  return {.compiles = binaries_.compiles(),
          .disk_hits = binaries_.disk_hits(),
          .loads = loads_,
          .launches = launches_.total(),
          .fallbacks = fallbacks_,
          .bad_indices = bad_indices_.total(),
          .refusals = refusals_,
          .stalls = stalls_,
          .stall_seconds = stall_seconds_,
          .stand_ins = stand_ins_};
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
