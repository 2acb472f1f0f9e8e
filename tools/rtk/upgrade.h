// Upgrading a bundle: precompiling its own manifest into it. That may name users' templates, whose source rtk lacks.
#pragma once

#include <rt/problem.h>

#include <string>
#include <vector>

#include "commands.h"

namespace cli {

struct PrecompileInput {
  std::vector<rt::Problem> problems;
  std::vector<std::string> templates{};  // The lines that name one. The bundle keeps them, and their kernels.
};

/// In any manifest but the bundle's own, a user's template is an error, since the bundle would silently lack it.
PrecompileInput read_to_precompile(const Arguments& arguments);

/// Tells the user how a program of their own rebuilds those templates.
std::string how_to_rebuild(const Arguments& arguments);

}  // namespace cli
