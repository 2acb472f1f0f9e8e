// gather and combine, which read the rows of x that indices name. What the host, the GPUs and the CPU share of them.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

/// The first input has strides only for the axes that are not indexed.
struct GatherParams {
  Indices rows;
  i64 row_stride;
};

/// With no `rows`, a row's terms are `row_stride` apart.
struct CombineParams {
  GatherParams gather;
  RowTensor weights;
  f32 factor;
};

}  // namespace rt::builtin
