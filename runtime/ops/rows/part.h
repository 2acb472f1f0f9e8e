// A recipe as a part of a larger op: where its fields and tensors lie among that op's, and how its kernel fits in.
#pragma once

#include "ops/rows/recipe.h"

namespace rtk::rows {

/// The fields and operands of the larger op. A base, so that it exists before the Op that points into it.
class Whole {
 public:
  Option add(const Field& field);
  TensorAt add(Operand operand);
  TensorAt find(std::string_view name) const;
  std::string_view keep(std::string name) { return names_.emplace_back(std::move(name)); }

  /// Only the first tensor may be passed by its position.
  Signature signature(std::string_view name);

 private:
  std::vector<Field> fields_;
  std::vector<Operand> operands_;
  std::deque<std::string> names_;
  std::string call_;
};

class Part {
 public:
  /// `name_of(operand)` gives the whole's name for one of the recipe's tensors, or nothing to leave it out.
  Part(Whole& whole, RowRecipe recipe, const std::function<std::string(std::string_view operand)>& name_of);

  /// Where the caller leaves out the recipe's tensor of that name, it gets this one of the whole's.
  void default_to(std::string_view name, TensorAt other);

  const RowOp& op() const { return *recipe_.own; }
  const RowOp& shared() const { return *recipe_.shared; }
  TensorAt place_of(TensorAt own) const { return places_[own.at]; }

  /// The position of one of the whole's operands among the recipe's, or -1.
  int own_position(int operand) const;

  /// The whole keeps every field but m, two to each of its own. `heads` and `n` are options to it.
  Problem problem(const Problem& whole, i64 m) const;
  void put(const Problem& own, Problem& whole) const;
  void put_heads(i64 heads, Problem& whole) const;

  Call call(const Call& whole) const;
  void put(const Call& own, Call& whole) const;

  /// Checks the recipe's call, which the whole's has been checked as a part of.
  Problem describe(const Call& own) const;

 private:
  RowRecipe recipe_;
  Option is_interleaved_;
  int first_field_ = 0;
  std::vector<TensorAt> places_, fallbacks_;
};

/// A part's Variant is as large as the whole's may be. So that has a number for it, which holds within one process.
/// Neither function takes a lock or allocates.
std::uint16_t number_of(const Variant& variant);
Variant numbered(std::uint16_t number);

/// Fits the parts' kernels to blocks of one size: that of `config`, or more if one of them needs it.
struct PartOfKernel {
  const RowOp* op;
  Variant variant;
};
std::vector<RowKernel> fit_together(std::span<const PartOfKernel> parts, const Config& config, const Target& target);

/// The words between each two `;`.
std::vector<WordSpan> split_at_semicolons(WordSpan words);

/// Takes a layout or a config from whichever part of problem text has one.
void take_layout_and_config(const Problem& own, Problem& whole);

}  // namespace rtk::rows
