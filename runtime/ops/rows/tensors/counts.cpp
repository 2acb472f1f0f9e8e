#include "ops/rows/tensors/counts.h"

namespace rtk::rows {

void describe_counts(const Declarations& declared, const Call& call, Problem& problem) {
  const Tensor &counts = declared.counts.of(call), &x = call.tensors[0];
  declared.is_counted.set(problem, counts.given() ? 1 : 0);
  if (!counts.given()) return;
  check_dtype(*problem.op, "counts", counts.dtype, index_types);
  if (x.rank() != 3 || counts.shape != Dims{x.shape[0]}) {
    problem.op->refuse("counts has shape ", counts.shape, " and x has ", x.shape,
                       "; they should be [experts] and [experts, capacity, n]");
  }
}

void check_counts(const Declarations& declared, const Problem& problem) {
  if (!declared.is_counted.is_set(problem)) return;
  const i64 experts = declared.heads.of(problem), capacity = declared.m.of(problem);
  if (experts > device::most_experts || capacity > INT32_MAX / std::max<i64>(experts, 1)) {
    problem.op->refuse("counts is for ", experts, " experts; the limit is ", device::most_experts, ", with ", INT32_MAX,
                       " rows between them");
  }
}

void pass_counts(const Declarations& declared, const Call& call, const Rows& rows, Plan& plan) {
  plan.append(
      pass_indices(call, declared.counts, {0, 0, 0}, rows, call.tensors[0].shape[1] + 1, "an expert's capacity"));
}

/// The first expert is full, the second empty, and the rest lie between.
void fill_counts(const Declarations& declared, const Call& call) {
  const i64 capacity = call.tensors[0].shape[1];
  fill_with(declared.counts.of(call),
            [&](i64 expert) { return expert == 0 ? capacity : (expert - 1) * 37 % (capacity + 1); });
}

}  // namespace rtk::rows
