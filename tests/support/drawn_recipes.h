// Recipes for tests that loop over the stage table.
#pragma once

#include <string>
#include <vector>

#include "base/random.h"

namespace test {

using Stages = std::vector<std::string>;

/// The names of the stages of enough recipes that each stage comes first, and directly after each that it may follow.
std::vector<Stages> lists_of_stages(rtk::Random& random);

/// Problem text with those stages, options that suit each other, types, and no sizes.
std::string drawn_recipe(const Stages& stages, rtk::Random& random);

/// RTK_TEST_SEED, or 1.
rtk::u64 test_seed();

}  // namespace test
