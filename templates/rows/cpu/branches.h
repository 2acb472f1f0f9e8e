// Several recipes' tasks in one launch.
#pragma once

#include "rows/branches.h"
#include "rows/cpu/kernel.h"

namespace rt::builtin {

template <typename Spec>
class CpuBranches {
 public:
  using Params = typename Spec::Params;

  /// Room for those of any branch.
  struct Buffers {
    alignas(line_bytes) u8 bytes[platform::cpu_buffer_bytes];
  };

  static void run(const Params& params, i64 task, Buffers& buffers) {
    for_branch_of<Spec>(params, task, [&]<typename Branch>(Branch*, const auto& own, u64 index, u64) {
      using Rows = CpuRows<Branch>;
      static_assert(sizeof(typename Rows::Buffers) <= sizeof(Buffers));
      Rows::run(own, static_cast<i64>(index), reinterpret_cast<typename Rows::Buffers&>(buffers));
    });
  }
};

}  // namespace rt::builtin
