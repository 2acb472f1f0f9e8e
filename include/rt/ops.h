// The ops. Inputs come first, then outputs, then the op's options, then how to launch. docs/ops.md defines each result.
#pragma once

#include "rt/abi.h"
#include "rt/launch.h"
#include "rt/tensor.h"

namespace rt {

/// dst[j, i] = src[i, j], for any type and any non-negative strides, with an optional leading batch dimension.
inline void transpose_copy(const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
  detail::check(rt_transpose_copy(detail::CTensor(src), detail::CTensor(dst), detail::CLaunch(launch)));
}

/// dst[j, i] += src[i, j], rounded once, for f16, bf16, f32 and f64.
inline void transpose_add(const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
  detail::check(rt_transpose_add(detail::CTensor(src), detail::CTensor(dst), detail::CLaunch(launch)));
}

}  // namespace rt
