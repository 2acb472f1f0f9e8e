/* The C ABI of librtkernels. rt/rtkernels.h is an inline C++ layer over it.
 *
 * A function that can fail returns an rt_status, and rt_last_error() says why. No exception crosses this boundary.
 * Every function may be called from any thread.
 *
 * A struct that begins with `struct_size` only ever grows at its end. Zero it, set `struct_size` to its sizeof, and
 * fill in what you need: zero means "the default", except for the `eps` of a norm. */
#ifndef RT_RTKERNELS_C_H
#define RT_RTKERNELS_C_H

#include "rt/c/base.h"
#include "rt/c/collectives.h"
#include "rt/c/formats.h"
#include "rt/c/generic.h"
#include "rt/c/matrix.h"
#include "rt/c/ops.h"
#include "rt/c/rows.h"
#include "rt/c/runtime.h"
#include "rt/c/templates.h"

#endif
