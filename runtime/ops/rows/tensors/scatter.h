// The option `scatter` of a sink, which then writes each row to its slot, or to each of several.
#pragma once

#include "ops/rows/tensors/indices.h"

namespace rtk::rows {

/// The output is [slots, ...] or [pages, page, ...], and its other axes are those that x has after its tokens.
class Scatter {
 public:
  Scatter(Declarations& declare, TensorAt output);

  bool is_set(const Problem& problem) const { return scatter_.is_set(problem); }

  /// The rows that the sink writes for each of its own, or 0 if it does not scatter.
  u8 copies(const Problem& problem) const;
  static void add_to(Cost& cost, int copies);
  static void add_to(KernelSource& source, std::string_view sink, int copies);

  /// Checks the slots. Returns an x that would have just the output's rows, for the sink to check its tensors against.
  Tensor describe(const Call& call, Problem& problem) const;
  Tensor rows_of_output(const Call& call) const;
  int slot_axes(const Call& call) const;

  /// For a tensor that has these strides along the output's leading axes: its strides along the axes of x.
  Dims strides_along_x(const Call& call, const Dims& strides) const;

  TensorAt keeps_apart(const Call& call, int outer, int inner) const;
  void pass(const Call& call, const Rows& rows, const Dims& strides_of_scales, Plan& plan) const;
  void refuse_to_allocate(const Call& call, TensorAt output) const;

  /// Returns what `describe` will.
  Tensor arrange(Call& call, const Tensor& x) const;
  void fill_indices(const Call& call) const;

 private:
  TensorAt indices(const Call& call) const {
    return declared_.expert_slots.of(call).given() ? declared_.expert_slots : declared_.slots;
  }
  TokenAxes token_axes(const Call& call) const;
  Dims strides_of_indices(const Call& call) const;

  const Declarations& declared_;
  TensorAt output_;
  Option scatter_;
};

/// For the whole recipe: refuses slots that no sink takes.
void check_slots_are_taken(const Declarations& declared, const Call& call);
void check_copies(const Declarations& declared, const Problem& problem);

}  // namespace rtk::rows
