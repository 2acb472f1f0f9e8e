#include "core/op.h"

namespace rtk {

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

}  // namespace rtk
