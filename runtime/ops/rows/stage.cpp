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

void check_shape_of_x(const Call& call, TensorAt tensor) {
  if (const Dims &shape = tensor.of(call).shape, &wanted = call.tensors[0].shape; shape != wanted) {
    call.options.op->refuse(
        name_of(call, tensor), " has shape ", shape, "; it should be ", wanted, ", as ",
        as_made(call).tensors[0].shape == wanted ? cat(name_of(call, {0}), " is") : "the rows that are read are");
  }
}

}  // namespace rtk::rows
