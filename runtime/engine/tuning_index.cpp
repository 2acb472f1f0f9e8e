#include "engine/tuning_index.h"

#include <algorithm>

#include "engine/tunings.h"

namespace rtk {
namespace {

/// The low bits of a recent answer hold its position. Two tuning files of the largest size have under 2^20 records.
constexpr u64 answer_mask = (1 << 22) - 1;
static_assert(TuningIndex::none == -1, "a position is stored plus 2, so that a word of zeros is no answer");

/// Two problems are confused if 52 bits of this agree, and even then a config changes only the speed.
u64 hash_of(const Problem& problem) {
  u64 mixed = static_cast<u64>(problem.layout.value_or(Layout::dense)) << 62;
  for (const i64 value : std::span(problem.values).first(problem.op->fields.size())) {
    mixed = (mixed ^ static_cast<u64>(value)) * 0x9e3779b97f4a7c15;
    mixed ^= mixed >> 32;
  }
  return mixed;
}

template <typename Node>
std::array<std::span<Node>, 2> subtrees(std::span<Node> tree) {
  return {tree.first(tree.size() / 2), tree.subspan(tree.size() / 2 + 1)};
}

}  // namespace

TuningIndex::TuningIndex(std::vector<Problem> problems) : problems_(std::move(problems)) {
  if (problems_.empty()) return;
  const std::span<const Field> fields = problems_.front().op->fields;
  for (int at = 0; at < std::ssize(fields); ++at) {
    if (fields[at].kind == Field::Kind::size) size_fields_.push_back(at);
  }
  for (int position = 0; const Problem& problem : problems_) {
    for (const Tier tier : tiers) trees_[key_of(problem, tier)].push_back({point_of(problem), position});
    ++position;
  }
  for (auto& [key, tree] : trees_) build(tree);
}

int TuningIndex::find(const Problem& problem) const {
  const u64 hash = hash_of(problem);
  std::atomic<u64>& recent = recent_[hash % recent_.size()];
  const u64 tag = hash & ~answer_mask;
  const u64 answer = recent.load(std::memory_order_relaxed) ^ tag;
  if (answer != 0 && answer <= answer_mask) return static_cast<int>(answer) - 2;
  const int position = search(problem);
  recent.store(tag | static_cast<u64>(position + 2), std::memory_order_relaxed);
  return position;
}

int TuningIndex::search(const Problem& problem) const {
  Match best;
  for (const Tier tier : tiers) {
    const auto tree = trees_.find(key_of(problem, tier));
    if (tree == trees_.end()) continue;
    descend(tree->second, point_of(problem), best);
    break;
  }
  return best.position;
}

TuningIndex::TreeKey TuningIndex::key_of(const Problem& problem, Tier tier) {
  TreeKey key{static_cast<i64>(tier)};
  if (tier != Tier::same_options) key[1] = static_cast<i64>(problem.layout.value_or(Layout::dense));
  for (int at = 0; const Field& field : problem.op->fields) {
    if (is_call_option(*problem.op, at)) key[2 + at] = problem[at];
    if (field.kind == Field::Kind::size && tier == Tier::same_buckets) key[2 + at] = ceil_log2(problem[at]);
    ++at;
  }
  return key;
}

TuningIndex::Point TuningIndex::point_of(const Problem& problem) const {
  Point point{};
  for (const int field : size_fields_) point[field] = log_of(problem[field]);
  return point;
}

/// To the nearest point of a box.
i64 TuningIndex::distance(const Point& point, const Point& low, const Point& high) const {
  i64 sum = 0;
  for (const int field : size_fields_) sum += std::max({low[field] - point[field], point[field] - high[field], 0});
  return sum;
}

/// Splits the nodes at the median of the axis along which they are most spread.
void TuningIndex::build(std::span<Node> tree) const {
  if (tree.empty()) return;
  Point low{};
  Point high{};
  int widest = 0;
  for (const int field : size_fields_) {
    low[field] = INT32_MAX;
    for (const Node& node : tree) {
      low[field] = std::min(low[field], node.point[field]);
      high[field] = std::max(high[field], node.point[field]);
    }
    if (high[field] - low[field] > high[widest] - low[widest]) widest = field;
  }
  const auto root = tree.begin() + std::ssize(tree) / 2;
  std::ranges::nth_element(tree, root, {}, [&](const Node& node) { return node.point[widest]; });
  root->low = low;
  root->high = high;
  for (const std::span<Node> subtree : subtrees(tree)) build(subtree);
}

/// Looks in the nearer subtree first, and in neither if its box is further off than the best match so far.
void TuningIndex::descend(std::span<const Node> tree, const Point& point, Match& best) const {
  const Node& root = tree[tree.size() / 2];
  const i64 own = distance(point, root.point, root.point);
  if (own < best.distance || (own == best.distance && root.position > best.position)) best = {own, root.position};

  const auto sides = subtrees(tree);
  const auto gap_to = [&](std::span<const Node> side) {
    return side.empty() ? INT64_MAX : distance(point, side[side.size() / 2].low, side[side.size() / 2].high);
  };
  const std::array gaps{gap_to(sides[0]), gap_to(sides[1])};
  const int nearer = gaps[1] < gaps[0] ? 1 : 0;
  for (const int side : {nearer, 1 - nearer}) {
    if (gaps[side] <= best.distance) descend(sides[side], point, best);
  }
}

}  // namespace rtk
