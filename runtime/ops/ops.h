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
const Op& dequantize_op();
const Op& tensor_scale_op();
const Op& rms_norm_op();
const Op& rms_norm_quantize_op();
const Op& act_and_mul_op();
const Op& act_and_mul_quantize_op();
const Op& copy_op();
const Op& reduce_into_op();
const Op& grouped_transpose_op();
const Op& all_reduce_op();
const Op& all_reduce_rmsnorm_op();

/// The op table, in the order that `rtk` and rt_op_at give it.
inline constexpr std::array builtin_op_table{
    transpose_copy_op,     transpose_add_op, transpose_quantize_op, hadamard_op,          hadamard_quantize_op,
    quantize_op,           copy_op,          reduce_into_op,        grouped_transpose_op, all_reduce_op,
    all_reduce_rmsnorm_op, rms_norm_op,      rms_norm_quantize_op,  act_and_mul_op,       act_and_mul_quantize_op,
    dequantize_op,         tensor_scale_op,
};

/// Not public: the plain kernel that the others are timed against.
const Op& baseline_op();

}  // namespace rtk
