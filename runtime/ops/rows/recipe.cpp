#include "ops/rows/recipe.h"

#include <cmath>
#include <numeric>

#include "ops/common.h"

namespace rtk::rows {
namespace {

float default_scale(i64 width) { return static_cast<float>(1 / std::sqrt(static_cast<double>(width))); }

/// For an option whose type is that of the input unless it says otherwise.
DType or_input_type(const Preset& preset, const Problem& problem, Option option) {
  return preset.dtype(problem, preset.get(problem, option) != 0 ? option : Option::dtype);
}

void check_finite(const Preset& preset, std::string_view what, float value) {
  if (!std::isfinite(value)) preset.refuse(what, " is ", value, "; it should be finite");
}

const SignMatrix* given_matrix(const Preset& preset, const Problem& problem) {
  const i64 id = preset.get(problem, Option::matrix);
  return id != 0 ? &SignMatrix::numbered(id) : nullptr;
}

bool is_default(const SignMatrix* matrix, i64 width) {
  return matrix == nullptr || matrix->is_sylvester || (matrix->is_paley && matrix->order == default_order(width));
}

void check_source(const Preset& preset, const Problem& problem) {
  const DType dtype = preset.dtype(problem, Option::dtype);
  check_dtype(*problem.op, preset.name(Port::x), dtype, wide_floats);
  if (preset.source() == SourceKind::norm) {
    if (const DType weight = or_input_type(preset, problem, Option::weight); weight != dtype && weight != DType::f32)
      preset.refuse("weight is ", weight, "; it should be ", dtype, ", as x is", dtype != DType::f32 ? ", or f32" : "");
    preset.check_not_negative("eps", preset.real(problem, Option::eps));
    check_finite(preset, "weight_offset", preset.real(problem, Option::weight_offset));
  }
  if (const float clamp = preset.real(problem, Option::clamp); std::isnan(clamp) || clamp < 0)
    preset.refuse("clamp is ", clamp, "; it should be positive, or infinity for none");
}

void check_rotation(const Preset& preset, const Problem& problem) {
  for (const Option vectors : {Option::pre, Option::post}) {
    for (int at = 0; at < 2 && preset.dtype(problem, vectors, at) != DType{}; ++at)
      check_dtype(*problem.op, vectors == Option::pre ? "pre" : "post", preset.dtype(problem, vectors, at),
                  wide_floats);
  }
  const i64 width = preset.get(problem, Option::width);
  check_width(preset.name(), width, given_matrix(preset, problem));
  if (const i64 n = preset.get(problem, Option::n);
      n != Field::unset && (is_pow2(width) ? n & (width - 1) : n % width) != 0)
    preset.refuse("width is ", width, ", which does not divide n=", n, ", the length of a row");
  check_finite(preset, "scale", preset.real(problem, Option::scale));
}

void check_sink(const Preset& preset, const Problem& problem) {
  if (preset.has_format()) return check_quantizer(preset, problem);
  check_dtype(*problem.op, preset.name(Port::out), or_input_type(preset, problem, Option::out), wide_floats);
}

/// A block holds a whole period while it mixes. Where shared memory is short, it makes up to 8 trips through it, each
/// with a share of the butterflies' columns. With fewer columns than that, the period has to fit every GPU's at once.
void check_period(const Preset& preset, const Problem& problem) {
  const Recipe recipe = recipe_of(preset, problem);
  const i64 most = recipe.butterflies() >= 8 ? max_width : 8192;
  if (!recipe.mixes() || recipe.period() <= most) return;
  const bool in_fours = recipe.quantizer.layout != rt::device::ScaleLayout::strided;
  preset.refuse("group=", recipe.group(), " contradicts width=", recipe.width(), ": ",
                in_fours ? "this scale_layout keeps four groups together, so " : "", "they line up only every ",
                recipe.period(), " columns, and the limit is ", most);
}

}  // namespace

i64 Recipe::period() const {
  if (!mixes()) return std::max(width(), group());
  // A span also starts on a Vector, and on a word of scales where four share one.
  const i64 scales_together = quantizer.layout != rt::device::ScaleLayout::strided ? 4 : 1;
  return std::lcm<i64>(width(), std::max<i64>(group() * scales_together, vector_bytes));
}

Recipe recipe_of(const Preset& preset, const Problem& problem) {
  const auto pair = [&](Option option) {
    return std::array<TypeCode, 2>{preset.dtype(problem, option, 0), preset.dtype(problem, option, 1)};
  };
  const Quantizer quantizer = quantizer_of(preset, problem);
  const i64 width = preset.get(problem, Option::width);
  const SignMatrix* const given = given_matrix(preset, problem);
  const SignMatrix* const own = is_default(given, width) ? nullptr : given;
  const int order = own != nullptr ? own->order : is_pow2(width) ? 0 : default_order(width);
  const float clamp = preset.real(problem, Option::clamp);
  const auto is_set = [&](Option option) { return preset.get(problem, option) != 0; };
  return {.source = preset.source(),
          .in = preset.dtype(problem, Option::dtype),
          .weight = preset.has(Option::weight) ? or_input_type(preset, problem, Option::weight) : DType{},
          .has_residual = is_set(Option::residual),
          .round_before_weight = is_set(Option::round_before_weight),
          .keeps_normed = is_set(Option::normed),
          .activation = static_cast<Activation>(preset.get(problem, Option::activation)),
          .clamps = clamp > 0 && std::isfinite(clamp),
          .order = static_cast<std::uint16_t>(order),
          .matrix = static_cast<std::uint16_t>(own != nullptr ? own->id : 0),
          .pre = pair(Option::pre),
          .log_butterflies = static_cast<u8>(ceil_log2(order != 0 ? width / order : width)),
          .post = pair(Option::post),
          .out = quantizer ? quantizer.element.dtype() : or_input_type(preset, problem, Option::out),
          .quantizer = quantizer};
}

float scale_of(const Preset& preset, const Problem& problem) {
  const float given = preset.real(problem, Option::scale);
  return given != 0 ? given : default_scale(preset.get(problem, Option::width));
}

void check_options(const Preset& preset, const Problem& problem) {
  check_source(preset, problem);
  check_rotation(preset, problem);
  check_sink(preset, problem);
  if (!is_pow2(preset.get(problem, Option::width)) || preset.get(problem, Option::matrix) != 0)
    check_period(preset, problem);
  check_config(*problem.op, problem.config, 0);
}

void make_options_canonical(const Preset& preset, Problem& problem) {
  for (const Option type : {Option::out, Option::weight}) {
    if (preset.get(problem, type) == preset.get(problem, Option::dtype)) preset.set(problem, type, 0);
  }
  if (preset.get(problem, Option::scale) != 0 &&
      scale_of(preset, problem) == default_scale(preset.get(problem, Option::width))) {
    preset.set(problem, Option::scale, 0);
  }
  if (is_default(given_matrix(preset, problem), preset.get(problem, Option::width)))
    preset.set(problem, Option::matrix, 0);
  if (std::isinf(preset.real(problem, Option::clamp))) preset.set(problem, Option::clamp, 0);
  if (preset.has_format()) make_quantizer_canonical(preset, problem);
}

}  // namespace rtk::rows
