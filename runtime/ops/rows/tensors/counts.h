// `counts`: of x[experts, capacity, n], only the first counts[e] rows of each expert are live.
#pragma once

#include "ops/rows/tensors/indices.h"

namespace rtk::rows {

// These are as in Stage.
void describe_counts(const Declarations& declared, const Call& call, Problem& problem);
void check_counts(const Declarations& declared, const Problem& problem);
void pass_counts(const Declarations& declared, const Call& call, const Rows& rows, Plan& plan);
void fill_counts(const Declarations& declared, const Call& call);

}  // namespace rtk::rows
