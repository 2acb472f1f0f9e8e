// With programmatic dependent launch a kernel starts early, and must not read what the one before is still writing.
#include <rt/rtkernels.h>

#include "support/array.h"
#include "support/graph.h"
#include "support/rig.h"

namespace test {
namespace {

class DependentLaunch : public OnSite {};

/// A graph leaves no gaps between the kernels. A transpose reads first what the previous one wrote last.
TEST_P(DependentLaunch, AChainOfKernelsSeesEachOnesResults) {
  constexpr i64 m = 1024, n = 4096;
  const Array first(executor(), DType::bf16, {m, n}, 1), second(executor(), DType::bf16, {m, n}, 2);
  const Array turned(executor(), DType::bf16, {n, m}), middle(executor(), DType::bf16, {m, n});
  Array last(executor(), DType::bf16, {m, n});
  const Launch launch{.stream = last.launch().stream, .pdl = true};
  const auto chain = [&](const Array& src) {
    rt::transpose_copy(src, turned, launch);
    rt::transpose_copy(turned, middle, launch);
    rt::hadamard(middle, middle, {.width = 1}, launch);
    rt::copy(middle, last, launch);
  };
  chain(first);
  const Graph one(launch.stream, [&] { chain(first); }), other(launch.stream, [&] { chain(second); });
  for (int round = 0; round < 20; ++round) {
    (round % 2 == 0 ? other : one).replay();
    ASSERT_TRUE(last.download().bytes == (round % 2 == 0 ? second : first).bytes) << round;
  }
}

RUN_ON(DependentLaunch, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace test
