// The built-in ops.
#pragma once

#include "core/op.h"

namespace rtk {

const Op& transpose_copy_op();
const Op& transpose_add_op();
const Op& transpose_quantize_op();
const Op& hadamard_op();
const Op& hadamard_quantize_op();
const Op& quantize_op();
const Op& copy_op();
const Op& reduce_into_op();
const Op& grouped_transpose_op();
const Op& all_reduce_op();
const Op& all_reduce_rmsnorm_op();

/// Not public: the plain kernel that the others are timed against.
const Op& baseline_op();

}  // namespace rtk
