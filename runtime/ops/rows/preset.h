// The public row ops. Each is a preset of the one row kernel: a name, and the options and tensors that it takes.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "base/text.h"
#include "core/signature.h"
#include "ops/rows/storage.h"
#include "rows/params.h"

namespace rtk::rows {

/// Every field that some preset has, in the order of problem text.
enum class Option : u8 {
  // clang-format off
  dtype, out, m, heads, n,
  weight, eps, residual, weight_offset, round_before_weight, normed,  // The norm.
  activation, clamp, interleaved,                                     // The gated activation.
  width, matrix, pre, post, scale,                                    // The rotation.
  group, amax_floor, pow2, format, scales, scale_layout,              // The quantiser.
  scale_rounding, inv_scale, amax_ceiling, q_max, formula, per_matrix,
  count
  // clang-format on
};

/// Every tensor that some preset has.
enum class Port : u8 {
  x,       // Or gate. dequantize is a quantiser run backwards, so this is its out.
  second,  // The residual, or up.
  weight,
  out,  // What the sink writes, which a quantiser calls q.
  scales,
  residual_out,
  normed,  // The norm's own result, which a quantiser calls out.
  pre0,
  pre1,
  post0,
  post1,
  inv_scale,
  count
};

using rt::device::Activation;
using rt::device::SourceKind;

/// In the order of Activation.
inline constexpr std::string_view activation_names[] = {"silu", "gelu_tanh", "swiglu_oai"};

class Preset {
 public:
  struct Definition {
    std::string_view name;
    std::string_view call;  // As in a Signature. It decides which options and tensors the preset has.
    std::vector<std::string> samples;
  };

  explicit Preset(Definition definition);
  Preset(const Preset&) = delete;
  Preset& operator=(const Preset&) = delete;

  Signature signature() const;
  const std::vector<std::string>& samples() const { return definition_.samples; }
  SourceKind source() const {
    return has(Port::weight) ? SourceKind::norm : has(Port::second) ? SourceKind::gated : SourceKind::plain;
  }
  bool has_format() const { return has(Port::scales); }
  bool dequantizes() const { return position(Port::out) == 0; }
  bool quantizes() const { return has_format() && !dequantizes(); }
  std::string_view name() const { return definition_.name; }

  bool has(Option option) const { return position(option) >= 0; }
  bool has(Port port) const { return position(port) >= 0; }
  int position(Option option) const { return field_positions_[static_cast<int>(option)]; }
  int position(Port port) const { return operand_positions_[static_cast<int>(port)]; }

  /// An option that the preset lacks has its default, and setting it does nothing.
  i64 get(const Problem& problem, Option option) const {
    return has(option) ? problem[position(option)] : absent_values_[static_cast<int>(option)];
  }
  void set(Problem& problem, Option option, i64 value) const {
    if (has(option)) problem[position(option)] = value;
  }
  float real(const Problem& problem, Option option) const {
    return std::bit_cast<float>(static_cast<u32>(get(problem, option)));
  }
  template <typename Enum>
  Enum choice(const Problem& problem, Option option) const {
    return static_cast<Enum>(get(problem, option));
  }
  DType dtype(const Problem& problem, Option option, int which = 0) const {
    return static_cast<DType>(get(problem, option) >> 8 * which & 0xff);
  }

  /// A tensor that the preset lacks is one that was left out.
  const Tensor& tensor(const Call& call, Port port) const { return call.tensors[position(port)]; }
  std::string_view name(Port port) const { return operands_[position(port)].name; }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    rtk::refuse(definition_.name, ": ", parts...);
  }

  void check_not_negative(std::string_view what, float value) const {
    if (!std::isfinite(value) || value < 0) refuse(what, " is ", value, "; it should be finite and not negative");
  }

 private:
  bool takes(std::string_view argument) const;
  void add_operands();
  void add_fields();
  void add(Option option, bool wanted, const Field& field, i64 absent_value = 0);
  void add(Port port, bool wanted, const Operand& operand);

  Definition definition_;
  std::vector<Field> fields_;
  std::vector<Operand> operands_;
  std::array<int, static_cast<int>(Option::count)> field_positions_{};
  std::array<i64, static_cast<int>(Option::count)> absent_values_{};
  std::array<int, static_cast<int>(Port::count)> operand_positions_{};
};

}  // namespace rtk::rows
