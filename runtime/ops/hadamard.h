// How the entry points of hadamard, hadamard_quantize and quantize hand over their options.
#pragma once

#include "core/problem.h"

namespace rtk {

struct HadamardArguments {
  i64 width = 1;
  float scale = 0;  // 0: the f32 nearest 1 / sqrt(width).
  i64 group = 0;
  float amax_floor = 0;
  bool pow2 = false;
};

/// Sets those that the problem's op has.
void set_arguments(Problem& problem, const HadamardArguments& arguments);

}  // namespace rtk
