// Recipes for tests that loop over the stage table.
#pragma once

#include <string>
#include <vector>

#include "base/random.h"

namespace test {

/// The names of the stages of every recipe that there is.
std::vector<std::vector<std::string>> every_list_of_stages();

/// Problem text with those stages, options that suit each other, types, and no sizes.
std::string drawn_recipe(const std::vector<std::string>& stages, rtk::Random& random);

/// RTK_TEST_SEED, or 1.
rtk::u64 test_seed();

}  // namespace test
