#include "support/random_calls.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "api/process.h"
#include "support/child.h"

namespace test {
namespace {

/// Sizes first grow by up to 2^11, which gives several tiles each way. A variant that keeps one size small needs the
/// other to grow further, so the reach doubles after each `attempts_per_reach` misses, up to 2^17.
constexpr int first_log_reach = 11;
constexpr int last_log_reach = 17;
constexpr int attempts_per_reach = 100;
constexpr int attempts = 20'000;

/// The lanes that take a row go through all their elements, however few of those the row has.
constexpr i64 least_row_cost = 256;

void scatter(Tensor& tensor, const Operand& operand, bool any_strides, Layout layout, Random& random) {
  const int rank = tensor.rank();
  const bool free = layout == Layout::strided && any_strides;
  const i64 unit = layout == Layout::dense ? vector_bytes / size_of(tensor.dtype) : 1;
  std::vector<int> axes(rank);  // Innermost first.
  std::iota(axes.rbegin(), axes.rend(), 0);
  for (int at = 1; free && at < rank; ++at) std::swap(axes[at], axes[random.between(0, at)]);
  i64 step = free ? random.between(1, 2) : 1;
  for (const int axis : axes) {
    tensor.strides[axis] = free && !operand.is_written() && random.one_in(8) ? 0 : step;
    step = round_up(step * tensor.shape[axis], unit) + unit * random.between(0, 3);
  }
}

bool may_be_in_place(const Placement& placement, const Operand& operand, const Tensor& output) {
  if (operand.in_place_with < 0 || placement.interleaved) return false;
  const Tensor& input = placement.call.tensors[operand.in_place_with];
  return output.dtype == input.dtype && output.shape == input.shape && !has(cat(placement.call.options), "gather");
}

Variant variant_of(const Placement& placement, const Target& target) {
  Call call = placement.call;
  for (u64 at = 0; Tensor& tensor : call.tensors) {
    if (tensor.given()) tensor.data = reinterpret_cast<void*>(((at + 1) << 40) + placement.offsets[at]);
    ++at;
  }
  if (placement.interleaved)
    call.tensors[1].data = static_cast<u8*>(call.tensors[0].data) + size_of(call.tensors[0].dtype);
  for (int at = 0; const Operand& operand : call.options.op->operands) {
    if (placement.in_place[at]) call.tensors[operand.in_place_with] = call.tensors[at];
    ++at;
  }
  return call.options.op->classify(validate(call), target);
}

}  // namespace

Problem open_sample(const Op& op, const std::string& sample) {
  Problem problem = parse_problem(cat(op.name, ' ', sample), {{&op}});
  for (int at = 0; at < std::ssize(op.fields); ++at) {
    if (op.fields[at].kind == Field::Kind::size) problem[at] = Field::unset;
  }
  return problem;
}

i64 volume(const Problem& problem) {
  const bool has_rows = std::ranges::count(problem.op->fields, "heads", &Field::name) != 0;
  i64 product = 1;
  for (int at = 0; at < std::ssize(problem.op->fields); ++at) {
    const Field& field = problem.op->fields[at];
    if (field.kind != Field::Kind::size) continue;
    const i64 size = has_rows && field.name == "n" ? std::max(problem[at], least_row_cost) : problem[at];
    if (__builtin_mul_overflow(product, size, &product)) return INT64_MAX;
  }
  return product;
}

Placement random_placement(const Problem& closed, Random& random) {
  Placement placement(closed);
  const Layout layout = closed.layout.value_or(Layout::dense);
  for (int at = 0; const Operand& operand : closed.op->operands) {
    Tensor& tensor = placement.call.tensors[at];
    if (operand.as_arranged) placement.offsets[at] = 0;
    if (tensor.given() && !operand.as_arranged) {
      if (!random.one_in(3) && !(placement.interleaved && at < 2))
        scatter(tensor, operand, closed.op->takes_any_strides(closed, at), layout, random);
      const bool aligned = layout == Layout::dense || random.one_in(3);
      placement.offsets[at] =
          aligned ? vector_bytes * random.between(0, 7) : size_of(tensor.dtype) * random.between(0, 40);
      if (may_be_in_place(placement, operand, tensor) && random.one_in(3)) {
        placement.in_place[at] = true;
        placement.call.tensors[operand.in_place_with] = tensor;
        placement.offsets[operand.in_place_with] = placement.offsets[at];
      }
    }
    ++at;
  }
  return placement;
}

Placement random_call_like(const Problem& example, const Target& target, i64 budget, Random& random) {
  const Op& op = *example.op;
  const Variant wanted = op.classify(example, target);
  budget = std::max(budget, volume(example) * 3 / 2);
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const int log_reach = std::min(first_log_reach + attempt / attempts_per_reach, last_log_reach);
    Problem problem = example;
    for (int at = 0; at < std::ssize(op.fields); ++at) {
      if (op.fields[at].kind != Field::Kind::size || random.one_in(4)) continue;
      problem[at] += random.between(0, i64{1} << random.between(0, log_reach));
      if (random.one_in(2)) problem[at] = round_up(problem[at], vector_bytes);
    }
    problem = op.round_up_sizes(problem);
    if (volume(problem) > budget || volume(problem) < budget / 8) continue;
    problem.layout = all_layouts[random.between(0, 2)];
    if (Placement placement = random_placement(problem, random); variant_of(placement, target) == wanted)
      return placement;
  }
  throw std::runtime_error(cat("found no call in the variant of '", example, "' whose sizes multiply to between ",
                               budget / 8, " and ", budget));
}

}  // namespace test
