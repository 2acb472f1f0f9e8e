#include <algorithm>
#include <cmath>

#include "ops/rows/expression.h"
#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

using Operation = Expression::Operation;

float result_of(Operation operation, float a, float b, float c) {
  switch (operation) {
    case Operation::negate: return -a;
    case Operation::add: return a + b;
    case Operation::subtract: return a - b;
    case Operation::multiply: return a * b;
    case Operation::divide: return a / b;
    case Operation::less: return a < b ? 1 : 0;
    case Operation::at_most: return a <= b ? 1 : 0;
    case Operation::greater: return a > b ? 1 : 0;
    case Operation::at_least: return a >= b ? 1 : 0;
    case Operation::equal: return a == b ? 1 : 0;
    case Operation::not_equal: return a != b ? 1 : 0;
    case Operation::where: return a != 0 ? b : c;
    case Operation::min: return std::isnan(b) ? b : std::min(a, b);
    case Operation::max: return std::isnan(b) ? b : std::max(a, b);
    case Operation::abs: return std::fabs(a);
    case Operation::sqrt: return std::sqrt(a);
    case Operation::exp: return reference_exp(a);
    case Operation::log: return reference_log(a);
    case Operation::tanh: return reference_tanh(a);
    case Operation::erf: return reference_erf(a);
    default: return reference_logistic(a, 0);
  }
}

}  // namespace

void reference_map(ReferenceRow& row) {
  const Expression& expression = Expression::numbered(row.option("map.f"));
  std::vector<Values> results;
  for (const auto& [operation, arguments, number] : expression.nodes) {
    Values own = operation == Operation::value    ? row.values
                 : operation == Operation::tensor ? row.broadcast(row.tensor(expression.tensors[arguments[0]]))
                                                  : Values(row.n, number);
    for (i64 c = 0; c < row.n && Expression::arguments_of(operation) > 0; ++c)
      own[c] = result_of(operation, results[arguments[0]][c], results[arguments[1]][c], results[arguments[2]][c]);
    results.push_back(std::move(own));
  }
  for (i64 c = 0; c < row.n; ++c) row.values[c] = row.rounded(results.back()[c]);
}

}  // namespace rtk::rows
