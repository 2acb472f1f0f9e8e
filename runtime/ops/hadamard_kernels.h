// How the rows of hadamard, hadamard_quantize and quantize are shared out among threads.
#pragma once

#include <array>
#include <vector>

#include "core/op.h"
#include "hadamard/params.h"

namespace rtk {

/// The options that a kernel is compiled for.
struct HadamardOptions {
  u8 in = 0;  // These are DTypes, and 0 for a vector that is left out.
  u8 out = 0;
  std::array<u8, 2> pre{};
  std::array<u8, 2> post{};
  u8 log_width = 0;
  bool quantize = false;
  int group = 0;
};

struct HadamardVariant {
  /// The fewer there are, the more threads each is spread over.
  enum class Rows : u8 { many, some, few };

  HadamardOptions options;
  int longest = 0;  // The size bucket: no row is longer. 0 if any may be.
  bool aligned = false;
  Rows rows = Rows::many;
  std::array<u8, 2> unused{};
};

HadamardVariant classify_hadamard(const HadamardOptions& options, i64 m, i64 n, Layout layout, const Target& target);

/// The values of m and of n that reach every variant.
std::vector<i64> hadamard_row_counts();
std::vector<i64> hadamard_row_lengths(const HadamardOptions& options);

std::vector<Config> hadamard_candidates(const HadamardVariant& variant, const Target& target);

Instance instantiate_hadamard(std::string_view op, const HadamardVariant& variant, const Config& config,
                              const Target& target);

/// Fills in the spans and walkers of `params`, whose sizes are set, and the grid.
void plan_hadamard(const Kernel& kernel, const Target& target, int max_sms, rt::device::HadamardParams& params,
                   Plan& plan);

}  // namespace rtk
