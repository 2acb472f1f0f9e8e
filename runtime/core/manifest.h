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

/// The line that stands for a call at every token count, and with its tensors anywhere.
Problem line_of(Problem call);

/// The same for every size.
Problem widest_line_of(Problem call);

/// From one token to a long prefill. Each class of batch that the row kernels tell apart has a rung.
inline constexpr std::array<i64, 6> token_ladder{1, 16, 128, 512, 2048, 8192};

/// The closed problems that a line is timed on: one for each of `tokens` if its token count is open, or else itself. An
/// empty list means the ladder. A line that leaves out another size is refused.
std::vector<Problem> at_token_counts(const Problem& line, std::span<const i64> tokens);

/// Refuses a list that `at_token_counts` would for any line.
void check_token_counts(std::span<const i64> tokens);

}  // namespace rtk
