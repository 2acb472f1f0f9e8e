#include "core/op.h"

#include <numeric>
#include <set>

namespace rtk {

Op::Op(const Signature& signature, std::vector<Parameter> parameters)
    : Signature(signature), parameters_(std::move(parameters)) {
  for (int at = 0; const Field& field : fields) {
    defaults_[at] = field.fallback != Field::unset ? field.fallback : 0;
    if (field.kind == Field::Kind::size) open_sizes_ |= u64{1} << at;
    if (field.counts_tokens) token_field_ = at;
    ++at;
  }
  if (token_field_ >= 0) open_sizes_ = u64{1} << token_field_;
}

bool Op::serves(const Variant& variant, const Problem& problem, const Target& target) const {
  const Variant own = classify(problem, target);
  return variant == own || variant == sized(own, problem);
}

void Op::append_fields(std::string& out, const Problem& problem) const {
  out += name;
  for (int at = 0; at < std::ssize(fields); ++at) append_field(out, problem, at);
}

bool Measurable::takes_any_strides(const Problem& problem, int operand) const {
  return problem.op->operands[operand].any_strides;
}

Variant Op::general(const Problem& problem, const Target& target) const {
  Problem any = problem;
  any.layout = Layout::strided;
  return classify(any, target);
}

std::vector<Config> Op::neighbours(const Config& config) const {
  std::vector<Config> near;
  for (const auto& [name, member] : config_fields) {
    if (member == &Config::tma) continue;
    for (const int value : {config.*member * 2, config.*member / 2}) {
      if (value != 0) near.emplace_back(config).*member = value;
    }
  }
  if (config.block_m > 1 && config.block_n > 1) {
    near.push_back(overlay({.block_m = config.block_m * 2, .block_n = config.block_n / 2}, config));
    near.push_back(overlay({.block_m = config.block_m / 2, .block_n = config.block_n * 2}, config));
  }
  return near;
}

std::vector<i64> sizes_across(SizeClasses classes) {
  classes.limits.push_back(0);
  classes.multiples.push_back(1);
  std::set<i64> sizes;
  for (const i64 limit : classes.limits) {
    for (const i64 multiple : classes.multiples) {
      // Of two multiples in a row, at least one is not a multiple of anything coarser.
      const i64 unit = std::lcm(multiple, classes.step);
      const i64 first = round_up(limit + 1, unit);
      sizes.insert(first);
      if (multiple < std::ranges::max(classes.multiples)) sizes.insert(first + unit);
    }
  }
  return {sizes.begin(), sizes.end()};
}

}  // namespace rtk
