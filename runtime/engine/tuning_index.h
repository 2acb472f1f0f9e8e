// Finding the nearest of many tuned problems, in a time that a warm call can afford.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <span>
#include <vector>

#include "core/problem.h"

namespace rtk {

/// Gives the answer that `nearest` would, without looking at every problem. The problems are all of one op.
///
/// `size_distance` puts the same buckets first, then the same layout, then the rest. Within each of those tiers it is
/// the Manhattan distance between the logarithms of the sizes, so each tier is a k-d tree.
class TuningIndex {
 public:
  static constexpr int none = -1;

  explicit TuningIndex(std::vector<Problem> problems);

  const std::vector<Problem>& problems() const { return problems_; }

  /// The position of the nearest problem, or `none`. Any thread may call it, and it neither locks nor allocates.
  int find(const Problem& problem) const;

 private:
  enum class Tier : u8 { same_buckets, same_layout, same_options };
  static constexpr std::array tiers{Tier::same_buckets, Tier::same_layout, Tier::same_options};

  /// What the problems of one tree have in common.
  using TreeKey = std::array<i64, 2 + Problem::max_fields>;

  /// The logarithms of a problem's sizes.
  using Point = std::array<int, Problem::max_fields>;

  /// A tree is a span of nodes: its root is in the middle, with a subtree on either side.
  struct Node {
    Point point;
    int position;
    Point low{};  // The box that holds this node and both of its subtrees.
    Point high{};
  };

  struct Match {
    i64 distance = INT64_MAX;
    int position = none;
  };

  static TreeKey key_of(const Problem& problem, Tier tier);
  Point point_of(const Problem& problem) const;
  i64 distance(const Point& point, const Point& low, const Point& high) const;
  void build(std::span<Node> tree) const;
  void descend(std::span<const Node> tree, const Point& point, Match& best) const;
  int search(const Problem& problem) const;

  std::vector<Problem> problems_;
  std::vector<int> size_fields_;
  std::map<TreeKey, std::vector<Node>> trees_;

  /// A server repeats its shapes, so the latest answers are kept. Each word has a hash of the problem above the answer.
  mutable std::array<std::atomic<u64>, 1024> recent_{};
};

}  // namespace rtk
