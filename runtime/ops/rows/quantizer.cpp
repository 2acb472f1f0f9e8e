#include "ops/rows/quantizer.h"

#include <cmath>
#include <limits>

#include "ops/reference/floats.h"
#include "core/op.h"

namespace rtk::rows {
namespace {

/// In the order of ScaleRule.
constexpr std::string_view rule_names[] = {"ratio",   "reciprocal", "divide", "mx_up",
                                           "mx_down", "mx_even",    "nvfp4",  "given"};

bool is_static(const Preset& preset, const Problem& problem) {
  return preset.get(problem, Option::inv_scale) != 0 && preset.choice<Format>(problem, Option::format) == Format::none;
}

ScaleRule rule_of(const Preset& preset, const Problem& problem, const Storage& storage) {
  const auto after = [&](ScaleRule first, Option option) {
    return static_cast<ScaleRule>(static_cast<int>(first) + preset.get(problem, option));
  };
  if (storage.format == Format::nvfp4) return ScaleRule::nvfp4;
  if (storage.is_mx()) return after(ScaleRule::mx_up, Option::scale_rounding);
  return is_static(preset, problem) ? ScaleRule::given : after(ScaleRule::ratio, Option::formula);
}

/// For the elements that take a q_max: fp8, i8, and int4's u8.
float limit_of(DType element) {
  if (const FloatFormat* const format = FloatFormat::of(element)) return static_cast<float>(format->limit());
  return element == DType::i8 ? 127 : 7;
}

/// Refuses the first of `options` that is set. `other` names what it contradicts.
template <typename... Other>
void refuse_any(const Preset& preset, const Problem& problem, std::initializer_list<Option> options,
                const Other&... other) {
  for (const Option option : options) {
    if (preset.get(problem, option) != 0)
      preset.refuse(problem.op->fields[preset.position(option)].name, " contradicts ", other...);
  }
}

void check_pairs(const Preset& preset, const Problem& problem, const Storage& storage) {
  const auto with_format = [&](std::initializer_list<Option> options, std::string_view reason) {
    refuse_any(preset, problem, options, "format=", name_of(storage.format), ", which ", reason);
  };
  if (is_static(preset, problem)) {
    refuse_any(preset, problem,
               {Option::group, Option::amax_floor, Option::pow2, Option::scales, Option::scale_layout,
                Option::amax_ceiling, Option::formula, Option::per_matrix},
               "inv_scale, which makes the quantiser static, with no scales");
  }
  if (!storage.is_mx()) with_format({Option::scale_rounding}, "is not an MX format");
  if (storage.is_mx() || storage.format == Format::int4)
    with_format({Option::inv_scale}, "has no scale for the tensor");
  if (storage.is_mx() || storage.format == Format::nvfp4)
    with_format({Option::q_max, Option::formula}, "has a rule of its own");
  if (storage.format == Format::nvfp4) with_format({Option::pow2}, "has e4m3 scales");
  if (preset.quantizes() && storage.format == Format::none && storage.scale() == DType::e8m0 &&
      preset.get(problem, Option::pow2) == 0) {
    preset.refuse(
        storage.layout == ScaleLayout::strided ? "scales is e8m0" : cat("scale_layout is ", name_of(storage.layout)),
        ", which holds only powers of two; set pow2, or an MX format");
  }
}

void check_bounds(const Preset& preset, const Problem& problem, const Storage& storage) {
  const float floor = preset.real(problem, Option::amax_floor), ceiling = preset.real(problem, Option::amax_ceiling);
  preset.check_not_negative("amax_floor", floor);
  preset.check_not_negative("amax_ceiling", ceiling);
  if (ceiling != 0 && floor > ceiling)
    preset.refuse("amax_floor=", floor, " contradicts amax_ceiling=", ceiling, ", which is below it");
  if (const float q_max = preset.real(problem, Option::q_max); q_max != 0) {
    const float limit = limit_of(storage.element());
    if (std::isnan(q_max) || q_max < 1 || q_max > limit)
      preset.refuse("q_max is ", q_max, "; it should be from 1 to ", limit, ", the limit of q, or 0 for that limit");
  }
}

}  // namespace

Storage storage_of(const Preset& preset, const Problem& problem) {
  Storage storage{preset.choice<Format>(problem, Option::format),
                  preset.get(problem, Option::group),
                  preset.choice<ScaleLayout>(problem, Option::scale_layout),
                  preset.dtype(problem, Option::out),
                  preset.dtype(problem, Option::scales),
                  preset.get(problem, Option::per_matrix) != 0};
  // Problem text has e4m3 where it names no type.
  if (storage.q == DType::e4m3) storage.q = {};
  return storage;
}

Quantizer quantizer_of(const Preset& preset, const Problem& problem) {
  if (!preset.has_format()) return {};
  const Storage storage = storage_of(preset, problem);
  return {.element = storage.element(),
          .scale = storage.scale(),
          .rule = rule_of(preset, problem, storage),
          .capped = preset.real(problem, Option::amax_ceiling) != 0 || preset.real(problem, Option::q_max) != 0,
          .layout = static_cast<rt::device::ScaleLayout>(storage.layout),
          .log_group = static_cast<u8>(ceil_log2(storage.group_size()))};
}

void check_quantizer(const Preset& preset, const Problem& problem) {
  const Storage storage = storage_of(preset, problem);
  storage.check(preset.name(), preset.get(problem, Option::n));
  check_pairs(preset, problem, storage);
  check_bounds(preset, problem, storage);
}

void make_quantizer_canonical(const Preset& preset, Problem& problem) {
  const Storage storage = storage_of(preset, problem);
  const bool says_scale_type =
      storage.format == Format::none && storage.layout == ScaleLayout::strided && storage.scales == DType::e8m0;
  if (!says_scale_type) preset.set(problem, Option::scales, 0);
  if (storage.layout != ScaleLayout::swizzled) preset.set(problem, Option::per_matrix, 0);  // Strides say it all.
  if (storage.format == Format::none) return;
  if (storage.q != DType::e5m2) preset.set(problem, Option::out, as_field(DType::e4m3));
  if (storage.format == Format::int4) return;
  preset.set(problem, Option::group, 0);
  preset.set(problem, Option::pow2, 0);
}

std::string_view element_name(const Quantizer& quantizer) {
  const DType type = quantizer.element.dtype();
  return type == DType::u8 ? "i4x2" : rt::detail::dtypes[static_cast<int>(type) - 1].name;
}

void add_quantizer(Spec& spec, const Quantizer& quantizer) {
  spec.constant("group", quantizer.group());
  spec.member("static constexpr auto scale_layout = ScaleLayout::",
              name_of(static_cast<ScaleLayout>(quantizer.layout)));
  if (!quantizer) return;
  spec.type("Quantizer",
            cat("Format<", element_name(quantizer), ", ScaleRule::", rule_names[static_cast<int>(quantizer.rule)], ", ",
                quantizer.scale.dtype(), quantizer.capped ? ", true>" : ", false>"));
}

std::string name_of(const Quantizer& quantizer) {
  const auto layout = static_cast<ScaleLayout>(quantizer.layout);
  return cat(element_name(quantizer), quantizer.group() > 1 ? cat("_g", quantizer.group()) : "",
             quantizer.rule != ScaleRule::ratio ? cat('_', rule_names[static_cast<int>(quantizer.rule)]) : "",
             layout != ScaleLayout::strided ? cat('_', name_of(layout)) : "");
}

void pass_quantizer(const Preset& preset, const Problem& problem, const Quantizer& quantizer,
                    rt::device::RowParams& params) {
  const float ceiling = preset.real(problem, Option::amax_ceiling), q_max = preset.real(problem, Option::q_max);
  params.amax_floor = preset.real(problem, Option::amax_floor);
  params.pow2 = preset.get(problem, Option::pow2) != 0;
  if (!quantizer.capped) return;
  params.amax_ceiling = ceiling != 0 ? ceiling : std::numeric_limits<float>::infinity();
  params.q_max = q_max != 0 ? q_max : limit_of(quantizer.element.dtype());
}

}  // namespace rtk::rows
