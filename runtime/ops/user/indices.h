// What the tuner puts in a template's integer inputs. Random bits would send a kernel that indexes with them far
// outside its tensors.
#pragma once

#include "ops/user/signature.h"

namespace rtk {

/// Overwrites the inputs that may be indices. The call's tensors are contiguous, and in host memory.
void fill_declared_indices(const UserSignature& signature, const Call& on_host);

}  // namespace rtk
