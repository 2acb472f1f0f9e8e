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

/// Not public: the plain kernel that the others are timed against.
const Op& stream_op();

}  // namespace rtk
