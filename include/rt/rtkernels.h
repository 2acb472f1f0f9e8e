// librtkernels: memory-bound kernels that are compiled on demand, cached and tuned.
//
// The C++ API is an inline layer over rt/rtkernels_c.h, so a host built with another standard library still links.
#pragma once

#include "rt/communicator.h"
#include "rt/error.h"
#include "rt/formats.h"
#include "rt/launch.h"
#include "rt/matrix.h"
#include "rt/ops.h"
#include "rt/problem.h"
#include "rt/recipe.h"
#include "rt/report.h"
#include "rt/rows.h"
#include "rt/runtime.h"
#include "rt/serving.h"
#include "rt/template.h"
#include "rt/tensor.h"
#include "rt/tensor_map.h"
