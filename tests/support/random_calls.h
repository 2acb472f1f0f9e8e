// Seeded random shapes, strides and offsets for any op.
#pragma once

#include "core/op.h"
#include "measure/placement.h"

namespace test {

using namespace rtk;

/// An op's sample with its sizes left out.
Problem open_sample(const Op& op, const std::string& sample);

/// The product of a closed problem's sizes, or INT64_MAX if it is more. A row op's short rows count for what they cost.
i64 volume(const Problem& problem);

/// Strides with gaps and offsets, as far as the problem's layout allows.
Placement random_placement(const Problem& closed, Random& random);

/// A call in the same variant as `example`, with other sizes that multiply to between an eighth of `budget` and all
/// of it, or half as much again as the example's if that is more. It throws rather than settle for a smaller call,
/// which would test a single tile.
Placement random_call_like(const Problem& example, const Target& target, i64 budget, Random& random);

}  // namespace test
