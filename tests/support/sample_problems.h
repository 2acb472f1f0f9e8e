// Problems and calls made from an op's samples, for tests that loop over the op table.
#pragma once

#include "base/random.h"
#include "measure/placement.h"
#include "support/random_calls.h"

namespace test {

/// A sample with its options, and sizes small enough to run in no time.
inline Problem small_sample(const Op& op, const std::string& sample) {
  Problem problem = parse_problem(cat(op.name, ' ', sample), {{&op}}).closed();
  for (int at = 0; at < std::ssize(op.fields); ++at) {
    if (op.fields[at].kind == Field::Kind::size) problem[at] = std::min<i64>(problem[at], 16);
  }
  return op.round_up_sizes(problem);
}

/// With sizes below 2^`log_limit`, whose product is not much above it.
inline Problem random_sizes(Problem problem, int log_limit, Random& random) {
  const int count = static_cast<int>(problem.op->fields.size());
  for (int turn = 0, first = static_cast<int>(random.between(0, count - 1)); turn < count; ++turn) {
    const int at = (first + turn) % count;
    if (problem.op->fields[at].kind != Field::Kind::size) continue;
    const int log = static_cast<int>(random.between(0, log_limit));
    problem[at] = random.between(1, i64{1} << log);
    if (log > 4 && random.one_in(2)) problem[at] = round_up(problem[at], i64{1} << random.between(1, log));
    log_limit -= log;
  }
  problem.layout = all_layouts[random.between(0, 2)];
  return problem.op->round_up_sizes(problem);
}

}  // namespace test
