#include "engine/coverage.h"

#include <algorithm>
#include <map>

namespace rtk {
namespace {

/// The sizes that are probed multiply to at most 2^this. No op changes its variant beyond it.
constexpr int log_largest_probe = 26;

class Prober {
 public:
  Prober(const Problem& problem, const Target& target) : target_(target) {
    if (problem.is_empty() && !problem.op->runs_empty) return;
    const bool open = problem.is_open();
    for (const Layout layout : all_layouts) {
      if (problem.layout ? layout != problem.layout : !open && layout != Layout::dense) continue;
      Problem probe = open ? problem : problem.closed();
      probe.layout = layout;
      asked_ = probe;
      vary(probe, 0, log_largest_probe);
    }
  }

  std::vector<Problem> found() const {
    std::vector<Problem> problems;
    problems.reserve(found_.size());
    for (const auto& [variant, witness] : found_) problems.push_back(witness.problem);
    return problems;
  }

 private:
  struct Witness {
    Problem problem;
    int log_left;
  };

  /// Tries 2^k and 2^k + 1 for each size from `field` on that was left out.
  void vary(Problem& probe, int field, int log_left) {
    if (field == std::ssize(probe.op->fields)) {
      const Problem valid = probe.op->round_up_sizes(probe);
      Witness& witness = found_.try_emplace(probe.op->classify(valid, target_), Witness{valid, log_left}).first->second;
      if (log_left > witness.log_left) witness = {valid, log_left};
    } else if (asked_[field] != Field::unset) {
      vary(probe, field + 1, log_left);
    } else {
      for (int log = 0; log <= log_left; ++log) {
        for (const i64 size : {i64{1} << log, (i64{1} << log) + 1}) {
          probe[field] = size;
          vary(probe, field + 1, log_left - log);
        }
      }
    }
  }

  const Target& target_;
  Problem asked_;
  std::map<Variant, Witness> found_;
};

}  // namespace

std::vector<Problem> witnesses(const Problem& problem, const Target& target) { return Prober(problem, target).found(); }

std::vector<Need> needs_of(const std::vector<Problem>& problems, const Target& target,
                           const std::vector<TuningRecord>& tunings) {
  std::vector<Need> needs;
  const auto add = [&](const Need& need) {
    if (std::ranges::find(needs, need) == needs.end()) needs.push_back(need);
  };
  for (const Problem& problem : problems) {
    const Op& op = *problem.op;
    for (const Problem& witness : witnesses(problem, target)) {
      const Variant variant = op.classify(witness, target);
      add({&op, variant, problem.config});
      if (problem.config != Config{}) continue;
      for (const TuningRecord& record : tunings_for(tunings, op, variant, target)) {
        if (same_options(record.problem, problem)) add({&op, variant, record.config});
      }
    }
    add({&op, op.general(problem, target), problem.config});
    for (const Problem& other : op.companions()) add({other.op, other.op->general(other, target), {}});
  }
  return needs;
}

}  // namespace rtk
