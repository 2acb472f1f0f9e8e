// A function for each stage, as docs/rows.md defines it. It shares no code with the kernels.
#include "ops/rows/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/extent.h"
#include "ops/reference/floats.h"
#include "ops/reference/formats.h"
#include "ops/reference/math.h"
#include "ops/rows/recipe.h"

namespace rtk::rows {
namespace {

using Row = std::vector<float>;

class Reference {
 public:
  Reference(const Preset& preset, const Call& call)
      : preset_(preset),
        call_(call),
        recipe_(recipe_of(preset, call.options)),
        n_(tensor(Port::x).shape[tensor(Port::x).rank() - 1]),
        pre_(product(Port::pre0, Port::pre1)),
        post_(product(Port::post0, Port::post1)),
        matrix_(recipe_.mixes() ? &recipe_.signs() : nullptr),
        storage_(storage()),
        format_(format()) {}

  /// Both layouts with padding have zeros there.
  void clear_scales() const {
    if (!preset_.quantizes() || storage_.layout == ScaleLayout::strided) return;
    for_each_offset(tensor(Port::scales), [&](i64 offset) { store_bits(tensor(Port::scales), offset, 0); });
  }

  void compute(i64 row) const {
    if (preset_.dequantizes()) return dequantize(row);
    Row values = read(Port::x, row);
    if (recipe_.source == SourceKind::norm) normalise(values, row);
    if (recipe_.source == SourceKind::gated) activate(values, row);
    rotate(values);
    if (recipe_.quantizes()) {
      quantize(values, row);
    } else {
      for (i64 c = 0; c < n_; ++c) values[c] *= post_[c];
      write(Port::out, row, values);
    }
  }

 private:
  void normalise(Row& h, i64 row) const {
    if (recipe_.has_residual) {
      const Row residual = read(Port::second, row);
      for (i64 c = 0; c < n_; ++c) h[c] = rounded(h[c] + residual[c]);
      write(Port::residual_out, row, h);
    }
    const float r = 1 / std::sqrt(reference_sum_of_squares(h) / static_cast<float>(n_) + option(Option::eps));
    for (i64 c = 0; c < n_; ++c) {
      const float unit = recipe_.round_before_weight ? rounded(h[c] * r) : h[c] * r;
      h[c] = rounded(unit * (load_float(tensor(Port::weight), c) + option(Option::weight_offset)));
    }
    if (recipe_.keeps_normed) write(Port::normed, row, h);
  }

  void activate(Row& gate, i64 row) const {
    Row up = read(Port::second, row);
    const float limit = rounded(option(Option::clamp));
    for (i64 c = 0; c < n_; ++c) {
      if (recipe_.clamps) {
        gate[c] = std::min(gate[c], limit);
        up[c] = std::clamp(up[c], -limit, limit);
      }
      if (recipe_.activation == Activation::swiglu_oai) up[c] = rounded(up[c] + 1);
      gate[c] = rounded(rounded(activation_of(gate[c])) * up[c]);
    }
  }

  float activation_of(float g) const {
    float head = argument_of(g);
    float tail = 0;
    if (recipe_.in.dtype() == DType::f32) {
      const double exact = argument_of(double{g});
      head = static_cast<float>(exact);
      if (std::fabs(head) < 128) tail = static_cast<float>(exact - head);
    }
    return std::fmax(g, -0x1p100F) * reference_logistic(head, tail);
  }

  template <typename Number>
  Number argument_of(Number g) const {
    const double slope = 2 * std::sqrt(2 / std::numbers::pi);
    switch (recipe_.activation) {
      case Activation::gelu_tanh:
        return g * (g * g * static_cast<Number>(slope * 0.044715) + static_cast<Number>(slope));
      case Activation::swiglu_oai: return g * static_cast<Number>(1.702);
      default: return g;
    }
  }

  /// To the type of the inputs.
  float rounded(float value) const {
    const FloatFormat& format = *FloatFormat::of(recipe_.in.dtype());
    return static_cast<float>(format.decode(format.encode(value)));
  }

  void rotate(Row& values) const {
    const float scale = scale_of(preset_, call_.options);
    for (i64 c = 0; c < n_; ++c) values[c] *= pre_[c] * scale;
    reference_transform(values, recipe_.butterflies());
    if (matrix_ != nullptr) reference_mix(values, *matrix_, recipe_.butterflies());
  }

  void quantize(Row& values, i64 row) const {
    const i64 group = storage_.group_size() != 0 ? storage_.group_size() : n_;
    for (i64 g = 0; g < storage_.groups_in_row(n_); ++g) {
      const float scale = format_.scale_group(std::span(values).subspan(g * group, std::min(group, n_ - g * group)));
      if (tensor(Port::scales).given())
        store_scale(tensor(Port::scales), storage_.scale(), scale_offset(row, g), scale);
    }
    const i64 first = start(Port::out, row);
    for (i64 c = 0; c < n_; ++c) format_.store(tensor(Port::out), first, c, values[c]);
  }

  void dequantize(i64 row) const {
    const Tensor& scales = tensor(Port::scales);
    const i64 first = start(Port::out, row);
    const auto largest = static_cast<float>(FloatFormat::of(recipe_.in.dtype())->limit());
    Row values(n_);
    for (i64 c = 0; c < n_; ++c) {
      const i64 g = storage_.group_size() != 0 ? c / storage_.group_size() : 0;
      const float scale = scales.given() ? load_scale(scales, storage_.scale(), scale_offset(row, g)) : 1;
      const float code = format_.load(tensor(Port::out), first, c), unit = scale / format_.inv_scale.value_or(1);
      values[c] = std::isfinite(code) && std::isfinite(unit) ? std::clamp(code * unit, -largest, largest) : code * unit;
    }
    write(Port::x, row, values);
  }

  /// Of group g's scale, counted in scales.
  i64 scale_offset(i64 row, i64 g) const {
    if (storage_.layout == ScaleLayout::swizzled) {
      if (const Tensor& x = tensor(Port::x); storage_.per_matrix && x.rank() > 2) {
        const i64 m = x.shape[x.rank() - 2];
        row = row / m * round_up(m, 128) + row % m;
      }
      const i64 tile = row / 128 * ceil_div(storage_.groups_in_row(n_), 4) + g / 4;
      return tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + g % 4;
    }
    const Tensor& scales = tensor(Port::scales);
    const i64 in_element = storage_.layout == ScaleLayout::packed ? 4 : 1;
    const i64 along_row = g >= in_element ? g / in_element * scales.strides[scales.rank() - 1] : 0;
    return (start(Port::scales, row) + along_row) * in_element + g % in_element;
  }

  Storage storage() const {
    Storage given = storage_of(preset_, call_.options);
    given.q = tensor(Port::out).dtype;
    given.scales = tensor(Port::scales).dtype;
    return given;
  }

  ReferenceFormat format() const {
    const Problem& options = call_.options;
    const Tensor& inv_scale = tensor(Port::inv_scale);
    return {.element = storage_.element(),
            .format = storage_.format,
            .rounding = preset_.choice<rt::ScaleRounding>(options, Option::scale_rounding),
            .formula = preset_.choice<rt::Formula>(options, Option::formula),
            .inv_scale = inv_scale.given() ? std::optional(load_float(inv_scale, 0)) : std::nullopt,
            .amax_floor = option(Option::amax_floor),
            .amax_ceiling = option(Option::amax_ceiling),
            .q_max = option(Option::q_max),
            .pow2 = preset_.get(options, Option::pow2) != 0};
  }

  const Tensor& tensor(Port port) const { return preset_.tensor(call_, port); }
  float option(Option which) const { return preset_.real(call_.options, which); }

  /// The offset of a row, counted over the leading axes of x, which every tensor with rows shares.
  i64 start(Port port, i64 row) const {
    const Tensor& x = tensor(Port::x);
    i64 offset = 0;
    for (int axis = x.rank() - 2; axis >= 0; row /= x.shape[axis--])
      offset += row % x.shape[axis] * tensor(port).strides[axis];
    return offset;
  }

  Row read(Port port, i64 row) const {
    const Tensor& from = tensor(port);
    const i64 first = start(port, row);
    Row values(n_);
    for (i64 c = 0; c < n_; ++c) values[c] = load_float(from, first + c * from.strides[from.rank() - 1]);
    return values;
  }

  void write(Port port, i64 row, const Row& values) const {
    const i64 first = start(port, row);
    for (i64 c = 0; c < n_; ++c) store_number(tensor(port), first + c, values[c]);
  }

  /// A vector that is left out counts as 1.
  Row product(Port first, Port second) const {
    Row factors(n_, 1);
    for (const Port port : {first, second}) {
      const Tensor& vector = tensor(port);
      for (i64 c = 0; vector.given() && c < n_; ++c) factors[c] *= load_float(vector, c % vector.shape[0]);
    }
    return factors;
  }

  const Preset& preset_;
  const Call& call_;
  Recipe recipe_;
  i64 n_;
  Row pre_;
  Row post_;
  const SignMatrix* matrix_;
  Storage storage_;
  ReferenceFormat format_;
};

}  // namespace

void reference(const Preset& preset, const Call& call) {
  const Tensor& x = preset.tensor(call, Port::x);
  i64 rows = 1;
  for (int axis = 0; axis < x.rank() - 1; ++axis) rows *= x.shape[axis];
  const Reference definition(preset, call);
  definition.clear_scales();
  for (i64 row = 0; row < rows; ++row) definition.compute(row);
}

}  // namespace rtk::rows
