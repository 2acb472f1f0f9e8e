// Paley's two constructions of a Hadamard matrix, over a prime. docs/rotations.md writes them down, since the signs are
// part of a rotation's result.
#pragma once

#include <cstdint>
#include <vector>

namespace rtk {

/// Order 1 counts as one of them, with the matrix [[1]].
bool has_paley(int order);

/// Row after row.
std::vector<std::int8_t> paley_signs(int order);

}  // namespace rtk
