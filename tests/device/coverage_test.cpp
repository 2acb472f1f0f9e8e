// The sizes that ops name for warm-up reach every variant. It needs no GPU and no compiler, so it can take every
// sample on every kind of architecture.
#include "engine/coverage.h"

#include <set>

#include "api/process.h"
#include "backends/cuda/compiler.h"
#include "backends/hip/compiler.h"
#include "rt/rtkernels.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {
namespace {

std::vector<Target> targets() { return {Target{}, cuda_target("sm_80"), cuda_target("sm_90a"), hip_target("gfx942")}; }

/// Classifies calls that have `open`'s given sizes, and random ones for the rest.
void expect_covered(const Problem& open, const Target& target, int calls, Random& random) {
  const Op& op = *open.op;
  std::set<Variant> warmed;
  for (const Problem& example : examples_of(open, target)) {
    op.check(example);
    warmed.insert(op.classify(example, target));
  }
  for (int round = 0; round < calls; ++round) {
    Problem call = random_sizes(open, 30, random);
    for (int at = 0; at < std::ssize(op.fields); ++at) {
      if (open[at] != Field::unset) call[at] = open[at];
    }
    if (open.layout) call.layout = open.layout;
    ASSERT_TRUE(warmed.contains(op.classify(call, target))) << cat(open, " misses ", call, " on ", target.arch);
  }
}

TEST(Coverage, AnOpenProblemNeedsEveryVariantThatACallCanHave) {
  Random random(1);
  for (const Target& target : targets()) {
    for (const Op* op : builtin_ops()) {
      for (const std::string& sample : op->samples()) expect_covered(open_sample(*op, sample), target, 3'000, random);
    }
  }
}

TEST(Coverage, SoDoesOneWithSomeOfItsSizesOrItsLayoutGiven) {
  Random random(2);
  for (const Target& target : targets()) {
    for (const Op* op : builtin_ops()) {
      for (const std::string& sample : op->samples()) {
        for (int round = 0; round < 20; ++round) {
          Problem open = random_sizes(open_sample(*op, sample), 16, random);
          for (int at = 0; at < std::ssize(op->fields); ++at) {
            if (op->fields[at].kind == Field::Kind::size && random.one_in(2)) open[at] = Field::unset;
          }
          if (random.one_in(2)) open.layout.reset();
          if (open.is_open()) expect_covered(open, target, 100, random);
        }
      }
    }
  }
}

/// A frozen server that was warmed with the first of a pair can make the second, whichever kernel that would prefer.
TEST(Coverage, TheGeneralVariantOfALineServesItsOtherSizes) {
  const Target target = cuda_target("sm_90a");
  const std::pair<const char*, const char*> pairs[] = {
      {"quantize dtype=bf16 m=8192 n=7168 group=128", "quantize dtype=bf16 m=3 n=4096 group=128"},
      {"hadamard_quantize dtype=bf16 m=3 n=4096 width=128 group=128",
       "hadamard_quantize dtype=bf16 m=8192 n=4096 width=128 group=128"},
      {"quantize dtype=bf16 m=8192 n=28672", "quantize dtype=bf16 m=3 n=28672"},
      {"quantize dtype=bf16 m=5 n=1001", "quantize dtype=bf16 m=5 n=77"},
      {"quantize dtype=bf16 n=512", "quantize dtype=bf16 m=5 n=1001"},
      {"quantize dtype=bf16 n=4096 group=128", "quantize dtype=bf16 m=5 n=256 group=128 layout=unaligned"},
      {"transpose_quantize dtype=bf16 m=8192 n=8192", "transpose_quantize dtype=bf16 m=64 n=65536"},
      {"transpose_quantize dtype=bf16 m=8192 n=8192 q_t=false", "transpose_quantize dtype=bf16 m=64 n=65536 q_t=false"},
      {"transpose_quantize dtype=bf16 batch=64 m=1024 n=1024", "transpose_quantize dtype=bf16 m=1296 n=1024"},
      {"transpose_quantize dtype=bf16 m=1024 n=1024", "transpose_quantize dtype=bf16 m=8208 n=8192"},
      {"transpose_quantize dtype=bf16 m=64 n=65536", "transpose_quantize dtype=bf16 m=8192 n=8192"}};
  for (const auto& [line, other] : pairs) {
    const Problem call = parse(other).closed();
    const std::vector<Request> requests = requests_of({parse(line)}, target, {});
    EXPECT_GT(std::ranges::count(requests, call.op->general(call, target), &Request::variant), 0) << other;
  }
}

TEST(Coverage, SizesAcrossClassesHaveEveryClassThatCountingUpFinds) {
  for (const i64 step : {1, 4, 12, 20}) {
    const SizeClasses classes{.limits = {5, 64, 100, 1000}, .multiples = {8, 16}, .step = step};
    const auto class_of = [&](i64 size) {
      return std::tuple(std::ranges::lower_bound(classes.limits, size) - classes.limits.begin(), size % 8 == 0,
                        size % 16 == 0, size % step);
    };
    std::set<decltype(class_of(0))> named;
    std::set<decltype(class_of(0))> counted;
    for (const i64 size : sizes_across(classes)) named.insert(class_of(size));
    for (i64 size = step; size < 2000; size += step) counted.insert(class_of(size));
    EXPECT_EQ(named, counted) << "in steps of " << step;
  }
}

TEST(Coverage, ATemplateWithSixOpenSizesHasOneProbeForEachLayout) {
  const rt::Template six({.name = "six_sizes",
                          .cpu_source = "template <typename S> void six_sizes(const typename S::Params&, long) {}",
                          .arguments = {"x: in f32[a, b, c]", "y: out f32[d, e, f]"},
                          .geometry = [](const rt::Choice&) { return rt::Geometry{1}; }});
  const Problem open = parse("user.six_sizes");
  for (int field = 0; field < 6; ++field) ASSERT_EQ(open.op->sizes_to_try(open, field).size(), 1);
  EXPECT_EQ(requests_of({open}, Target{}, {}).size(), 2) << "the aligned kernel and the general one";
}

}  // namespace
}  // namespace test
