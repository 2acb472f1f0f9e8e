#include "ops/rows/stage.h"

#include <cmath>

namespace rtk::rows {

void check_finite(const Problem& problem, std::string_view what, float value) {
  if (!std::isfinite(value)) problem.op->refuse(what, " is ", value, "; it should be finite");
}

void check_not_negative(const Problem& problem, std::string_view what, float value) {
  if (!std::isfinite(value) || value < 0)
    problem.op->refuse(what, " is ", value, "; it should be finite and not negative");
}

void check_type_of_x(const Call& call, TensorAt tensor) {
  if (const DType dtype = tensor.of(call).dtype, wanted = call.tensors[0].dtype; dtype != wanted)
    call.options.op->refuse(name_of(call, tensor), " is ", dtype, "; it should be ", wanted, ", as ",
                            name_of(call, {0}), " is");
}

}  // namespace rtk::rows
