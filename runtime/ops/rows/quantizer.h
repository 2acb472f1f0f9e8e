// A row op's format: the options that choose it, the pairs of them that contradict each other, and its place in a Spec.
#pragma once

#include "core/source.h"
#include "ops/rows/preset.h"

namespace rtk::rows {

using rt::device::ScaleRule;

/// A DType in one byte, since a Variant has few. It is 0 for a tensor that is left out.
struct TypeCode {
  u8 code = 0;

  TypeCode() = default;
  TypeCode(DType dtype) : code(static_cast<u8>(dtype)) {}

  DType dtype() const { return static_cast<DType>(code); }
  int bytes() const { return size_of(dtype()); }
  explicit operator bool() const { return code != 0; }
};

/// The parameters of rt::device::Format, and what a kernel has to know of its scales. All zeros in an op with no
/// format.
struct Quantizer {
  TypeCode element;
  TypeCode scale;
  ScaleRule rule{};
  bool capped = false;
  rt::device::ScaleLayout layout{};
  u8 log_group = 0;

  explicit operator bool() const { return static_cast<bool>(element); }
  bool is_static() const { return rule == ScaleRule::given; }
  int codes_in_byte() const { return element.dtype() == DType::u8 || element.dtype() == DType::e2m1x2 ? 2 : 1; }

  /// The columns that have to be seen together, or 0 for the whole row.
  int group() const { return is_static() || log_group != 0 ? 1 << log_group : 0; }
};

Storage storage_of(const Preset& preset, const Problem& problem);
Quantizer quantizer_of(const Preset& preset, const Problem& problem);

void check_quantizer(const Preset& preset, const Problem& problem);
void make_quantizer_canonical(const Preset& preset, Problem& problem);

void add_quantizer(Spec& spec, const Quantizer& quantizer);

/// As "e4m3_g128" or "e2m1x2_g32_mx_up_swizzled".
std::string name_of(const Quantizer& quantizer);

/// The element's name in a template.
std::string_view element_name(const Quantizer& quantizer);

/// Sets the options that are not compiled in.
void pass_quantizer(const Preset& preset, const Problem& problem, const Quantizer& quantizer,
                    rt::device::RowParams& params);

}  // namespace rtk::rows
