// What a process has one of: the engine, with every backend and built-in op.
#pragma once

#include "engine/warm_up.h"

namespace rtk {

/// Made on first use, and never destroyed: the host may call in while it exits.
Engine& engine();

std::vector<const Op*> builtin_ops();

/// Reads a problem's text, which may name a user's template.
Problem read_problem(const char* text);

/// The same for a manifest's text.
std::vector<Problem> read_problems(const char* text);

/// Reads "sm_90a,gfx942".
std::vector<std::string> read_targets(const char* list);

std::vector<i64> read_token_counts(const int64_t* tokens, int count);

/// The result throws ErrorKind::cancelled if the callback asks to stop.
Progress read_progress(int32_t (*callback)(void* user, const rt_progress* progress), void* user);

}  // namespace rtk
