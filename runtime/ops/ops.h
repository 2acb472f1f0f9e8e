// The built-in ops, each with the positions of its problem's fields.
#pragma once

#include "core/op.h"

namespace rtk {

const Op& transpose_copy_op();
const Op& transpose_add_op();

/// Not public: the plain kernel that the others are timed against.
const Op& stream_op();

}  // namespace rtk
