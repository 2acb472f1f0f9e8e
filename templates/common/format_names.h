// The parts of a format's description that the host chooses. common/formats.h gives them their meaning.
#pragma once

#include "common/base.h"

namespace rt::builtin {

/// How a group's scale follows from its largest magnitude `a`, and a code from a value `v`.
enum class ScaleRule : u8 {
  ratio,         // scale = a / limit, and v * (limit / a).
  reciprocal,    // The same scale, and v * (1 / scale).
  divide,        // The same scale, and v / scale.
  mx_up,         // The least power of two that clips nothing.
  mx_down,       // The power of two that takes `a` into the elements' top binade.
  mx_even,       // The same, after `a` is rounded to the elements' precision.
  nvfp4,         // An e4m3 that is relative to the tensor's inv_scale.
  given,         // There is no scale for a group: v * inv_scale.
  given_divide,  // The same, but v / static_scale.
};

enum class ScaleLayout : u8 {
  strided,   // Any strides.
  swizzled,  // Tiles of 128 rows by 4 groups, of 512 bytes each.
  packed,    // The four exponents of neighbouring groups in an i32, and those in any strides.
};

constexpr int scale_tile_rows = 128;
constexpr int scale_tile_groups = 4;

}  // namespace rt::builtin
