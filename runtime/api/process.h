// What a process has one of: the engine, with every backend and built-in op.
#pragma once

#include "engine/engine.h"

namespace rtk {

/// Made on first use, and never destroyed: the host may call in while it exits.
Engine& engine();

std::vector<const Op*> builtin_ops();

/// Reads a problem's text, which may name a user's template.
Problem read_problem(const char* text);

}  // namespace rtk
