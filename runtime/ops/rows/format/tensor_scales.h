// A quantiser's static or global scale, which may differ from head to head, or from expert to expert.
#pragma once

#include "ops/rows/format/arguments.h"
#include "ops/rows/tensors/scatter.h"

namespace rtk::rows {

using device::TensorScale;

class TensorScales {
 public:
  TensorScales(Declarations& declare, const FormatArguments& format, const Scatter& scatter);

  TensorScale kind(const Problem& problem) const { return kind_.choice<TensorScale>(problem); }
  static void add_to(KernelSource& source, TensorScale kind);

  // These are as in Stage.
  void describe(const Call& call, Problem& problem) const;
  void check(const Problem& problem) const;
  TensorAt keeps_apart(const Call& call, int outer, int inner) const;
  void pass(const Call& call, const Rows& rows, Plan& plan) const;
  void arrange(Call& call, const Tensor& x) const;
  void fill_indices(const Call& call) const;

 private:
  TensorScale kind_of(const Call& call) const;

  /// Of a row's scale, or of its number if `ends` sorts the rows.
  Dims strides(const Call& call) const;

  const Declarations& declared_;
  const FormatArguments& format_;
  const Scatter& scatter_;
  TensorAt ends_;
  Option kind_;
};

}  // namespace rtk::rows
