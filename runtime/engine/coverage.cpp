#include "engine/coverage.h"

#include <algorithm>
#include <map>
#include <set>

namespace rtk {
namespace {

/// The product of the sizes. It is only compared, and may be beyond what an integer holds.
double volume(const Problem& problem) {
  double product = 1;
  for (int at = 0; const Field& field : problem.op->fields) {
    if (field.kind == Field::Kind::size) product *= static_cast<double>(problem[at]);
    ++at;
  }
  return product;
}

/// Gives each size that is left out the values that the op names, and keeps the smallest problem of each variant.
void probe(Problem problem, const Target& target, std::map<Variant, Problem>& found) {
  const Op& op = *problem.op;
  for (int field = 0; field < std::ssize(op.fields); ++field) {
    if (op.fields[field].kind != Field::Kind::size || problem[field] != Field::unset) continue;
    for (const i64 size : op.sizes_to_try(problem, field)) {
      problem[field] = size;
      probe(problem, target, found);
    }
    return;
  }
  const Problem valid = op.round_up_sizes(problem);
  Problem& example = found.try_emplace(op.classify(valid, target), valid).first->second;
  if (volume(valid) < volume(example)) example = valid;
}

/// The configs that were tuned on one target, each once, by what a call must share with their records.
class TunedConfigs {
 public:
  TunedConfigs(const std::vector<TuningRecord>& records, const Target& target) {
    for (const TuningRecord& record : records) {
      if (!is_for(record, target)) continue;
      std::vector<Config>& configs =
          configs_[key_of(record.problem, record.problem.op->classify(record.problem, target))];
      if (std::ranges::find(configs, record.config) == configs.end()) configs.push_back(record.config);
    }
  }

  std::span<const Config> of(const Problem& problem, const Variant& variant) const {
    const auto found = configs_.find(key_of(problem, variant));
    return found != configs_.end() ? found->second : std::span<const Config>();
  }

 private:
  using Key = std::tuple<u64, Variant, decltype(Problem::values)>;

  static Key key_of(Problem problem, const Variant& variant) {
    for (int at = 0; at < Problem::max_fields; ++at) {
      if (at >= std::ssize(problem.op->fields) || !is_call_option(*problem.op, at)) problem[at] = 0;
    }
    return {address_of(problem.op), variant, problem.values};
  }

  std::map<Key, std::vector<Config>> configs_;
};

class DistinctRequests {
 public:
  void add(const Request& request) {
    std::vector<Request>& alike = seen_[request.variant];
    if (std::ranges::find(alike, request) != alike.end()) return;
    alike.push_back(request);
    in_order_.push_back(request);
  }

  const std::vector<Request>& in_order() const { return in_order_; }

 private:
  std::map<Variant, std::vector<Request>> seen_;
  std::vector<Request> in_order_;
};

}  // namespace

std::vector<Problem> examples_of(const Problem& problem, const Target& target) {
  if (problem.is_empty() && !problem.op->runs_empty) return {};
  const bool open = problem.is_open();
  std::map<Variant, Problem> found;
  for (const Layout layout : all_layouts) {
    if (problem.layout ? layout != problem.layout : !open && layout != Layout::dense) continue;
    Problem laid_out = open ? problem : problem.closed();
    laid_out.layout = layout;
    probe(laid_out, target, found);
  }
  std::vector<Problem> problems;
  problems.reserve(found.size());
  for (const auto& [variant, example] : found) problems.push_back(example);
  return problems;
}

std::vector<Request> requests_of(const std::vector<Problem>& problems, const Target& target,
                                 const std::vector<TuningRecord>& tunings) {
  const TunedConfigs tuned(tunings, target);
  DistinctRequests requests;
  std::set<const Config*> lists_added;  // Many lines of a manifest may share one list of tuned configs.
  for (const Problem& problem : problems) {
    const Op& op = *problem.op;
    for (const Problem& example : examples_of(problem, target)) {
      const Variant variant = op.classify(example, target);
      requests.add({&op, variant, problem.config});
      const std::span<const Config> configs = tuned.of(problem, variant);
      if (problem.config != Config{} || !lists_added.insert(configs.data()).second) continue;
      for (const Config& config : configs) requests.add({&op, variant, config});
    }
    requests.add({&op, op.general(problem, target), problem.config});
    for (const Problem& other : op.companions()) requests.add({other.op, other.op->general(other, target), {}});
  }
  return requests.in_order();
}

std::vector<Request> sized_requests_of(const std::vector<Problem>& problems, const Target& target,
                                       const std::vector<TuningRecord>& tunings) {
  const TunedConfigs tuned(tunings, target);
  DistinctRequests requests;
  std::map<std::pair<const Op*, Variant>, std::set<Variant>> sizes_of;
  for (const Problem& problem : problems) {
    const Op& op = *problem.op;
    for (const Problem& example : examples_of(problem, target)) {
      const Variant variant = op.classify(example, target);
      const std::optional<Variant> sized = op.sized(variant, problem);
      if (!sized) continue;
      std::set<Variant>& sizes = sizes_of[{&op, variant}];
      if (std::ssize(sizes) < most_sizes_of_variant) sizes.insert(*sized);
      if (!sizes.contains(*sized)) continue;
      requests.add({&op, *sized, problem.config});
      if (problem.config != Config{}) continue;
      for (const Config& config : tuned.of(problem, variant)) requests.add({&op, *sized, config});
    }
  }
  return requests.in_order();
}

}  // namespace rtk
