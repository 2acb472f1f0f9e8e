// The plainest kernel that moves a given number of bytes: the ceiling that other ops are measured against.
#pragma once

#include "common/base.h"

namespace rt::builtin {

struct BaselineParams {
  const Vector* src;
  Vector* dst;
  u64 vectors;
};

}  // namespace rt::builtin
