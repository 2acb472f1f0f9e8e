// dequantize's own kernels. It has a quantiser's tensors and options, and no stages.
#pragma once

#include <array>
#include <vector>

#include "core/kernel.h"
#include "core/target.h"
#include "ops/rows/recipe.h"

namespace rtk::rows {

struct DequantizeVariant {
  static constexpr int longest_short_row = 768;

  TypeCode out;
  Quantizer quantizer;
  bool aligned = false;   // Every row of q and of out is whole Vectors' worth of columns, on their boundary.
  bool is_short = false;  // Rows are not aligned, and would leave much of a warp idle.
  std::array<u8, 3> unused{};
  int n = 0;  // In a sized variant, the length of every row. Such rows have no heads.

  static DequantizeVariant of(const Preset& preset, const Problem& problem, const Target& target);

  std::vector<Config> candidates(const Target& target) const;
  Instance instantiate(const Config& config, const Target& target) const;

  /// `params` comes as a quantiser's would.
  void share_out(const Config& config, const Target& target, int max_sms, rt::device::RowParams& params,
                 Plan& plan) const;
};

}  // namespace rtk::rows
