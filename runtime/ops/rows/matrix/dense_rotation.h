// Takes apart a rotation that a checkpoint stores as one dense matrix.
#pragma once

#include "ops/rows/matrix/sign_matrix.h"

namespace rtk {

/// `dense` is the W of `x @ W`, in host memory. Finds the smallest matrix, and writes the signs to `pre`, with which
/// the library's rotation is that product, but for W's constant magnitude.
const SignMatrix& factor_rotation(const Tensor& dense, const Tensor& pre);

}  // namespace rtk
