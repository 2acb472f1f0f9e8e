// A manifest is one problem a line, with `#` comments.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace rtk {

inline constexpr i64 max_manifest_bytes = 4 << 20;

/// Errors begin "<name>:<line>: ". With `sized`, a size that is left out or zero is one. So is a line for a user's
/// template that is not among `ops`, unless there is a list of `unregistered` lines to add it to.
std::vector<Problem> parse_manifest(std::string_view bytes, std::string_view name, OpTable ops, bool sized = false,
                                    std::vector<std::string>* unregistered = nullptr);

}  // namespace rtk
