// The config that each kind of row kernel gets, and the others that the tuner starts from.
#pragma once

#include <vector>

#include "ops/rows/schedule/kind.h"

namespace rtk::rows {

/// The default comes first.
std::vector<Config> candidates(const RowKind& kind, const Target& target);

}  // namespace rtk::rows
