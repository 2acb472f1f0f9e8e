// rtkernels._native takes plain positional values. Names, defaults and documentation are in the Python package.
#pragma once

#include <nanobind/nanobind.h>

namespace rtpy {

void bind_eager(nanobind::module_& module);
void bind_call(nanobind::module_& module);
void bind_descriptions(nanobind::module_& module);
void bind_matrices(nanobind::module_& module);
void bind_rank(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_templates(nanobind::module_& module);

}  // namespace rtpy
