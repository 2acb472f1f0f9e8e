// The backends. Making one loads nothing and starts nothing.
#pragma once

#include <memory>

#include "core/backend.h"

namespace rtk {

std::unique_ptr<Backend> make_cpu_backend();
std::unique_ptr<Backend> make_cuda_backend();
std::unique_ptr<Backend> make_hip_backend();

}  // namespace rtk
