// A manifest is one problem a line, with `#` comments.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace rtk {

inline constexpr i64 max_manifest_bytes = 4 << 20;

/// Errors begin "<name>:<line>: ".
std::vector<Problem> parse_manifest(std::string_view bytes, std::string_view name, OpTable ops);

std::vector<Problem> read_manifest(const std::string& path, OpTable ops);

}  // namespace rtk
