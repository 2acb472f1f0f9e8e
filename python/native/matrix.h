// Hadamard matrices. Python holds only a matrix's name, which a compiler can treat as a constant.
#pragma once

#include "interpreter.h"
#include "rt/matrix.h"

namespace rtpy {

/// The library's handle for an `rtkernels.HadamardMatrix`. Any other object is a TypeError.
rt::HadamardMatrix matrix_of(const ArgumentName& name, nb::handle value);

}  // namespace rtpy
