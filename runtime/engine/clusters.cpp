// Smaller clusters, for a call whose `max_sms` or whose context has no room for its kernel's.
#include "base/log.h"
#include "engine/engine.h"

namespace rtk {
namespace {

/// The first num_ctas to try in place of a cluster of more than `most_blocks`. It is 0 if the op's cannot be changed.
int lowered_ctas(const Op& op, int most_blocks) {
  if (op.has_fixed_cluster) return 0;
  return static_cast<int>(std::bit_floor(static_cast<u32>(std::max(most_blocks, 1))));
}

}  // namespace

/// What serves a call that has no room for the cluster of `wide`: the same variant with a smaller cluster, or as a last
/// resort the general variant, which has none. The manifest line of a smaller cluster is the call's with its num_ctas.
Slot& Engine::within_cluster(const Problem& problem, const Slot& wide, int most_blocks) {
  Problem line = problem;
  if (Slot* const lowered = lower_cluster(wide.key, most_blocks, OnDamage::warn)) {
    line.config = lowered->key.request.config;
    usage_.note(line, wide.key.executor->target());
    return *lowered;
  }
  Slot::Key key = wide.key;
  if (int& ctas = key.request.config.num_ctas = lowered_ctas(*problem.op, most_blocks); ctas > 0 && gate_.is_closed()) {
    line.config = key.request.config;
    count_fallback(line, key);
    while ((line.config.num_ctas /= 2) > 0) usage_.note(line, key.executor->target());
  }
  key.request = {problem.op, problem.op->general(problem, key.executor->target()), problem.config};
  return find({problem, key});
}

/// The same request with the largest num_ctas that fits, or null. While frozen, only kernels that are loaded count.
Slot* Engine::lower_cluster(Slot::Key key, int most_blocks, OnDamage on_damage) {
  for (int& ctas = key.request.config.num_ctas = lowered_ctas(*key.request.op, most_blocks); ctas > 0; ctas /= 2) {
    const Slot* const known = table_.find(key);
    const bool settled = known != nullptr && (known->is_dead_end || known->kernel.peek() != nullptr);
    if (!settled && !gate_.is_closed()) load_lowered(key, on_damage);
    Slot* const found = table_.find(key);
    const Kernel* const kernel = found != nullptr ? found->kernel.peek() : nullptr;
    if (kernel != nullptr && kernel->block.cluster <= std::min(ctas, kernel->function.max_cluster)) return found;
  }
  return nullptr;
}

/// Loads a request whose num_ctas was lowered, or marks it as a dead end, so that no later call tries again.
void Engine::load_lowered(const Slot::Key& key, OnDamage on_damage) {
  const Gate::Pass pass(gate_);
  if (!pass) return;
  try {
    if (instantiate(key.request, key.executor->target()).block.cluster <= key.request.config.num_ctas) {
      load(key.request, *key.executor, key.context, on_damage);
      return;
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    log(LogLevel::info, error.what());
  }
  slot(key).is_dead_end = true;
}

}  // namespace rtk
