// How the blocks or tasks of one launch are shared out among up to three recipes.
#pragma once

#include "common/base.h"

namespace rt::builtin {

constexpr int most_branches = 3;

/// Where each branch's share ends. One that is left out has none.
struct BranchEnds {
  u64 of[most_branches];
};

/// Calls `run(null pointer to the branch's Spec, its parameters, the block's place in its share, the share's size)`.
template <typename Spec, typename Run>
RT_FN void for_branch_of(const typename Spec::Params& params, u64 block, const Run& run) {
  const auto& [first, second, third] = params.ends.of;
  if (block < first) return run(static_cast<typename Spec::Branch0*>(nullptr), params.branch0, block, first);
  if constexpr (Spec::branches > 1) {
    if (block < second)
      return run(static_cast<typename Spec::Branch1*>(nullptr), params.branch1, block - first, second - first);
  }
  if constexpr (Spec::branches > 2)
    run(static_cast<typename Spec::Branch2*>(nullptr), params.branch2, block - second, third - second);
}

}  // namespace rt::builtin
