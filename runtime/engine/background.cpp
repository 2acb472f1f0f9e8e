// Compiling in the background, so that only the first call of an op waits for a compiler.
//
// Spare threads only compile. The caller loads, because loading needs its context.
#include "base/log.h"
#include "base/parallel.h"
#include "base/stopwatch.h"
#include "core/manifest.h"
#include "engine/coverage.h"
#include "engine/engine.h"

namespace rtk {
namespace {

using Turn = SpareThreads::Turn;

bool is_on_its_way(const Slot& slot) {
  return slot.queued_in == fork_generation() && slot.compiled.peek() == nullptr && !slot.has_failed;
}

/// One problem for each kernel that a call's other token counts have.
std::vector<Problem> other_token_counts(const Problem& call, const Target& target) {
  if (call.op->token_field() < 0) return {};
  Problem line = line_of(call);
  line.layout = call.layout;
  return examples_of(line, target);
}

}  // namespace

/// A call that names a config wants that very kernel. The CPU's kernels do not depend on the token count.
bool Engine::may_defer(const Need& need) const {
  return need.options != nullptr && !gate_.is_closed() && compiles_in_background() && pauses_.use_count() == 1 &&
         need.key.executor->target().is_gpu() && !need.problem.op->may_be_inexact && need.problem.config == Config{} &&
         !is_exiting();
}

/// The path of a call whose best kernel is already being compiled. It takes no lock.
Slot* Engine::serve_meanwhile(Slot* own, Slot* sized, const Need& need) {
  if (own == nullptr) return nullptr;
  const Slot& best = sized != nullptr && !sized->has_failed ? *sized : *own;
  if (!best.is_asked_for || !is_on_its_way(best) || need.key.executor->is_capturing(need.options->stream))
    return nullptr;
  if (own->is_loaded()) return own;
  Slot* const other = stand_in(need);
  if (other != nullptr) stand_ins_.fetch_add(1, std::memory_order_relaxed);
  return other;
}

/// The sized form of `own`, if there is one and it may be compiled, and otherwise `own`.
Slot& Engine::best_slot(Slot& own, const Problem& problem) {
  const std::optional<Slot::Key> key = sized_key(own, problem);
  if (!key || own.is_warmed) return own;
  const std::scoped_lock lock(mutex_);
  if (table_.find(*key) == nullptr && ++own.sizes > most_sizes_of_variant) return own;
  Slot& sized = slot(*key);
  return sized.has_failed ? own : sized;
}

Slot& Engine::start_background(const Need& need) {
  const Gate::Pass pass(gate_);
  if (!pass) return find(need);
  Slot& own = need.tuned ? choose(slot(need.key), need.problem) : slot(need.key);
  Slot& best = need.takes_sized() ? best_slot(own, need.problem) : own;
  Slot& general = slot(general_key(need));
  // A graph would keep a slower kernel for ever. Its own call compiles the best one, so that is not queued.
  const bool waits = best.has_failed || need.key.executor->is_capturing(need.options->stream);
  const bool is_first = !general.is_asked_for.exchange(true) && !general.is_loaded();
  Slot* served = own.is_loaded() ? &own : stand_in(need);
  const bool takes_own = !waits && served == nullptr && (is_first || general.has_failed);
  if (!waits && !(takes_own && &best == &own)) queue(best, Turn::next);
  queue(general, Turn::next);
  if (!best.is_asked_for.exchange(true)) queue_line(need);

  if (waits || best.compiled.peek() != nullptr) return wait_for(best, need);
  if (takes_own) {
    // If the call's own kernel cannot take every token count, the general one is waited for now and never again.
    const Target& target = need.key.executor->target();
    const bool is_enough = need.problem.op->token_field() >= 0 &&
                           std::ranges::all_of(other_token_counts(need.problem, target), [&](const Problem& other) {
                             return other.op->serves(own.key.request.variant, other, target);
                           });
    wait_for(own, need);
    if (!is_enough) {
      const Stopwatch stopwatch;
      prepare(general);
      stall_seconds_ += stopwatch.seconds();
    }
    return own;
  }
  if (served == nullptr) served = &wait_for(general, need);
  if (served != &own) stand_ins_.fetch_add(1, std::memory_order_relaxed);
  return *served;
}

/// Queues the kernels that the call's row length has at other token counts.
void Engine::queue_line(const Need& need) {
  Executor& executor = *need.key.executor;
  for (const Problem& other : other_token_counts(need.problem, executor.target())) {
    if (const Slot::Key key = key_of(other, executor, need.key.context); key != need.key)
      queue(best_slot(choose(slot(key), other), line_of(other)), Turn::last);
  }
}

/// A kernel that only a guess has queued moves up when a call asks for it. The job that comes second finds it done.
void Engine::queue(Slot& slot, Turn turn) {
  if (slot.compiled.peek() != nullptr || slot.has_failed) return;
  const bool was_queued = slot.queued_in.exchange(fork_generation()) == fork_generation();
  if (was_queued && (turn == Turn::last || slot.is_asked_for)) return;
  if (!spare_threads_.add([this, &slot] { prepare(slot); }, turn)) slot.has_failed = true;
}

/// Compiles a kernel that no call depends on. If that fails, a call that needs it compiles it and gets the error.
void Engine::prepare(Slot& slot) noexcept {
  try {
    compile(slot, OnDamage::warn);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::frozen) {
      slot.queued_in = 0;
    } else if (!slot.has_failed.exchange(true) && error.kind() != ErrorKind::unavailable) {
      log(LogLevel::warn, slot.key.request.op->name,
          ": a kernel could not be compiled in the background: ", error.what());
    }
  } catch (const std::exception&) {
    slot.has_failed = true;
  }
}

/// Loads what calls have asked for, and the guesses that are compiled. The other guesses are dropped. A kernel for a
/// context that this thread cannot enter is left out, and whatever served its calls goes on doing so.
void Engine::finish_background() {
  if (gate_.is_closed()) return;
  spare_threads_.clear();
  std::vector<Slot*> wanted;
  for (Slot* const one : table_.slots()) {
    const bool is_guess_at_hand = one->queued_in.exchange(0) != 0 && one->compiled.peek() != nullptr;
    if (!one->is_loaded() && !one->has_failed && (one->is_asked_for || is_guess_at_hand)) wanted.push_back(one);
  }
  run_ahead(
      wanted.size(), [&](std::size_t at) { prepare(*wanted[at]); },
      [&](std::size_t at) {
        Slot& one = *wanted[at];
        const Gate::Pass pass(gate_);
        if (!pass || one.has_failed) return;
        try {
          if (const ContextScope context(*one.key.executor); context.id() == one.key.context) load(one, OnDamage::warn);
        } catch (const Error& error) {
          log(LogLevel::warn, one.key.request.op->name,
              ": a kernel that a call asked for is not loaded: ", error.what());
        }
      });
}

std::shared_ptr<void> Engine::pause_background() {
  std::shared_ptr<void> pause = pauses_;
  finish_background();
  return pause;
}

}  // namespace rtk
