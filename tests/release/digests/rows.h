// The calls of the row ops.
#pragma once

#include "case.h"

namespace digests {

void hadamard(Case& call);
void hadamard_quantize(Case& call);
void quantize(Case& call);
void dequantize(Case& call);
void rms_norm(Case& call);
void rms_norm_quantize(Case& call);
void act_and_mul(Case& call);
void act_and_mul_quantize(Case& call);
void tensor_scale(Case& call);
void recipe(Case& call);

}  // namespace digests
