// The router of a mixture of experts, and perhaps the recipe that prepares its tokens for the experts:
// "route k=8 renormalize=true layout=packed ; quantize group=128 scatter=true". docs/recipes.md describes it.
#pragma once

#include "ops/rows/part.h"
#include "route/params.h"

namespace rtk::route {

using device::ExpertLayout;
using device::Scoring;
using rows::Option;
using rows::TensorAt;

/// From a recipe's text, and from problem text.
const Op& route_recipe(rows::WordSpan words);
Problem route_problem(rows::WordSpan words);

struct Declared : rows::Whole {
  explicit Declared(const std::optional<rows::RowRecipe>& recipe);

  Option k, renormalize, scoring, factor, groups, keep_groups, layout, align, capacity, local_experts;
  Option dtype, m, experts, bias_type, has_map, has_padding;  // These follow from the tensors.

  TensorAt logits, bias, expert_map, is_padding;
  TensorAt weights, ids, rows, ends, counts, sorted_ids, block_experts, padded_total;

  std::optional<rows::Part> recipe;
};

class RouteOp final : public Declared, public Op {
 public:
  explicit RouteOp(const std::optional<rows::RowRecipe>& recipe) : Declared(recipe), Op(signature("route")) {}

  /// Makes it a recipe's op, whose calls have these options, and whose problems are those of `options.op`.
  void fix_options(const Problem& options, std::string text);

  /// Its own fields come before those of the recipe.
  std::span<const Field> own_fields() const { return fields.first(has_padding.at + 1); }

  /// Gives the recipe's options what follows from the router's.
  void settle(const Problem& problem, Problem& of_recipe) const;

  std::string_view text() const override { return text_.empty() ? name : text_; }
  void append_fields(std::string& out, const Problem& problem) const override;

  Problem describe(const Call& call) const override;
  void check(const Problem& problem) const override;
  void make_canonical(Problem& problem) const override;
  rt::TensorLayout layout_of_output(const Call& call, int operand, DType wanted) const override;

  // These are in kernels.cpp.
  Variant classify(const Problem& problem, const Target& target) const override;
  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override;
  Variant general(const Problem& problem, const Target& target) const override;
  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override;
  std::vector<Config> candidates(const Variant& variant, const Target& target) const override;
  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override;
  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override;

  // And these in reference.cpp.
  Call arrange(const Problem& problem) const override;
  bool takes_any_strides(const Problem& problem, int operand) const override;
  void fill_indices(const Call& on_host) const override;
  void reference(const Call& call) const override;
  std::vector<std::string> samples() const override { return {}; }

 private:
  ExpertLayout layout_of(const Problem& problem) const { return layout.choice<ExpertLayout>(problem); }
  i64 local_experts_of(const Call& call) const;
  i64 capacity_of(const Call& call) const;

  /// The shape of one of the router's own outputs, or none if the call has no such output.
  std::optional<Dims> shape_of(const Call& call, TensorAt output) const;

  Call call_of_recipe(const Call& call) const;
  bool is_scattered(const Problem& of_recipe, std::string_view output) const;
  void describe_recipe(const Call& call, Problem& problem) const;

  device::RouteParams pass(const Call& call, u64* bad_indices) const;
  void check_rows_fit(const Call& call) const;

  const Op* shared_ = this;
  std::string text_;
};

}  // namespace rtk::route
