// The functions of a map's expression, for GPUs and the CPU alike. A comparison gives 1 or 0.
#pragma once

#include "common/math.h"

namespace rt::builtin {

namespace mapped {

using builtin::erf;
using builtin::exp;
using builtin::log;
using builtin::tanh;

RT_FN f32 number(u32 bits) { return bit_cast<f32>(bits); }
RT_FN f32 abs(f32 x) { return math_detail::magnitude(x); }
RT_FN f32 sqrt(f32 x) { return square_root(x); }
RT_FN f32 sigmoid(f32 x) { return builtin::logistic(x); }
RT_FN f32 logistic(f32 x) { return builtin::logistic(x); }
RT_FN f32 where(f32 condition, f32 a, f32 b) { return condition != 0 ? a : b; }

/// These two give NaN if either argument is one.
RT_FN f32 min(f32 a, f32 b) { return a <= b ? a : b < a ? b : a + b; }
RT_FN f32 max(f32 a, f32 b) { return a >= b ? a : b > a ? b : a + b; }

}  // namespace mapped

}  // namespace rt::builtin
