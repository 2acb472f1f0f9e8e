// Up to three recipes over the same tokens, in one launch: "query: rope style=neox ; value: store scatter=true".
#pragma once

#include "ops/rows/part.h"

namespace rtk::rows {

inline bool has_branches(WordSpan words) { return words.size() > 1 && words[1] == ":"; }

/// From a recipe's text, and from problem text.
const Op& branches_recipe(WordSpan words);
Problem branches_problem(WordSpan words);

}  // namespace rtk::rows
