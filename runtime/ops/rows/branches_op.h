// The op of a recipe with branches. A branch's tensor is "key.weight", and "weight" is that of each which is not given
// its own.
#pragma once

#include "ops/rows/part.h"

namespace rtk::rows {

struct NamedRecipe {
  std::string name;
  RowRecipe recipe;
};

struct DeclaredBranches : Whole {
  explicit DeclaredBranches(const std::vector<NamedRecipe>& recipes);

  Option m;
  std::vector<std::string> names;
  std::vector<Part> parts;
  std::string title;
};

class BranchesOp final : public DeclaredBranches, public Op {
 public:
  /// With `shared`, it is a recipe's op, whose problems are that one's.
  explicit BranchesOp(const std::vector<NamedRecipe>& recipes, const BranchesOp* shared = nullptr);

  std::string_view text() const override { return text_; }
  void append_fields(std::string& out, const Problem& problem) const override;

  Problem describe(const Call& call) const override;
  void check(const Problem& problem) const override { check_config(*this, problem.config, 0); }
  void make_canonical(Problem& problem) const override { problem.op = shared_; }
  Variant classify(const Problem& problem, const Target& target) const override;
  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override;
  bool serves(const Variant& variant, const Problem& problem, const Target& target) const override;
  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override;
  rt::TensorLayout layout_of_output(const Call& call, int operand, DType wanted) const override;

  Variant general(const Problem& problem, const Target& target) const override;
  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override;
  std::vector<Config> candidates(const Variant& variant, const Target& target) const override;
  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override;

  Call arrange(const Problem& problem) const override;
  bool takes_any_strides(const Problem& problem, int operand) const override;
  void fill_indices(const Call& on_host) const override;
  void reference(const Call& call) const override;
  std::vector<std::string> samples() const override { return {}; }

 private:
  /// Calls `visit(position, part)`, and puts the branch's name before any error.
  template <typename Visit>
  void for_each_branch(const Visit& visit) const;

  const BranchesOp* shared_;
  std::string text_;
};

}  // namespace rtk::rows
