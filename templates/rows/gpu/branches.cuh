// Several kernels' work in one launch. Each block runs one of them, and they all have the same size of block.
#pragma once

#include "rows/branches.h"
#include "rows/gpu/kernel.cuh"

namespace rt::builtin {

template <typename Spec>
class Branches {
 public:
  using Params = typename Spec::Params;
  static constexpr u32 threads = Spec::threads;
  static constexpr bool waits_for_inputs = true;  // Each branch does.

  RT_FN static void run(const Params& params) {
    if constexpr (Spec::grid_has_every_block) return work(params, block_index());
#pragma unroll 1
    for (u64 block = block_index(); block < params.ends.of[most_branches - 1]; block += block_count()) {
      work(params, block);
      block_barrier();  // The next may use shared memory in another way.
    }
  }

 private:
  RT_FN static void work(const Params& params, u64 block) {
    for_branch_of<Spec>(params, block, [&](auto* branch, const auto& own, u64 index, u64 count) {
      run_branch(branch, own, {static_cast<u32>(index), static_cast<u32>(count)});
    });
  }

  template <typename Branch>
  RT_FN static void run_branch(Branch* /*spec*/, const typename Branch::Params& params, Blocks blocks) {
    RowKernel<Branch>::run(params, blocks);
  }
};

}  // namespace rt::builtin
