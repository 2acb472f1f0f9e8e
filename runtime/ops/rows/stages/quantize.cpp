// quantize: codes, and a scale for each group of columns.
#include <cmath>
#include <limits>

#include "ops/reference/floats.h"
#include "ops/rows/format/arguments.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

/// For the elements that take a q_max: fp8, i8, and int4's u8.
float limit_of(DType element) {
  if (const FloatFormat* const format = FloatFormat::of(element)) return static_cast<float>(format->limit());
  return element == DType::i8 ? 127 : 7;
}

class Quantize final : public StageOf<Quantize> {
 public:
  using Traits = Quantizer;

  explicit Quantize(Declarations& declare)
      : x_(declare.x),
        format_(declare, Operand::Role::output),
        amax_floor_(declare.option({"amax_floor", Field::Kind::real, as_field(0.0F)})),
        pow2_(declare.option({"pow2", Field::Kind::flag, 0})),
        scale_rounding_(declare.option({"scale_rounding", Field::Kind::choice, 0, scale_rounding_names})),
        amax_ceiling_(declare.option({"amax_ceiling", Field::Kind::real, as_field(0.0F)})),
        q_max_(declare.option({"q_max", Field::Kind::real, as_field(0.0F)})),
        formula_(declare.option({"formula", Field::Kind::choice, 0, formula_names})) {}

  Layout describe(const Call& call, Problem& problem) const override { return format_.describe(call, x_, problem); }

  void check(const Problem& problem) const override {
    format_.check(problem);
    const Storage storage = format_.storage(problem);
    check_pairs(problem, storage);
    check_bounds(problem, storage);
  }

  void check_spelt_out(const Problem& /*options*/, const Call* call) const override {
    if (call != nullptr) format_.check_spelt_out(*call);
  }

  void make_canonical(Problem& problem) const override {
    format_.make_canonical(problem);
    if (const auto format = format_.format.choice<Format>(problem); format != Format::none && format != Format::int4)
      pow2_.set(problem, 0);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    return format_.keeps_apart(call, x_.of(call), outer, inner);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    Quantizer own = format_.quantizer(problem);
    const auto after = [&](Option option) {
      return static_cast<ScaleRule>(static_cast<int>(own.rule) + option.of(problem));
    };
    if (own.rule == ScaleRule::mx_up) own.rule = after(scale_rounding_);
    if (own.rule == ScaleRule::ratio) own.rule = after(formula_);
    if (own.rule == ScaleRule::given && formula_.choice<rt::Formula>(problem) == rt::Formula::divide) {
      own.rule = ScaleRule::given_divide;
      own.inverts_scale = false;
    }
    own.capped = amax_ceiling_.real(problem) != 0 || q_max_.real(problem) != 0;
    return own;
  }

  static void add_to(Cost& cost, const Traits& traits) {
    cost.add_output(1);
    cost.quantizes = true;
    cost.group = traits.group();
    cost.codes_in_byte = traits.codes_in_byte();
    cost.writes_fnuz = traits.element.dtype() == DType::e4m3fnuz || traits.element.dtype() == DType::e5m2fnuz;
    cost.scale_layout = traits.layout;
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.parameter("QuantizeParams", "quantize");
    source.name += cat('_', traits.name());
    traits.add_to(source.spec.flag("quantizes", true));
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Problem& options = call.options;
    const float ceiling = amax_ceiling_.real(options);
    float q_max = q_max_.real(options);
    if (q_max == 0 && ceiling != 0) q_max = limit_of(given_storage(call, format_.q.of(call).dtype).element());
    plan.append(device::QuantizeParams{amax_floor_.real(options), pow2_.is_set(options), rows.of(format_.q.of(call)),
                                       format_.pass(call, x_.of(call), rows),
                                       ceiling != 0 ? ceiling : std::numeric_limits<float>::infinity(), q_max});
  }

  rt::TensorLayout layout_of_output(const Call& call, const Tensor& x, TensorAt output, DType wanted) const override {
    const bool is_q = output.at == format_.q.at;
    const bool has_tensor_scale = format_.inv_scale.of(call).given() || format_.static_scale.of(call).given();
    if (!is_q && has_tensor_scale && !format_.format.is_set(call.options)) return {};
    Storage storage = given_storage(call, is_q ? wanted : format_.q.of(call).dtype);
    if (!is_q) storage.scales = wanted;
    return is_q ? storage.layout_of_q(call.options.op->name, x.shape)
                : storage.layout_of_scales(call.options.op->name, x.shape, Columns::adjacent);
  }

  void arrange(Call& call, const Tensor& x) const override { format_.arrange(call, x); }
  i64 row_step(const Problem& problem) const override { return format_.storage(problem).row_step(); }

 private:
  Storage given_storage(const Call& call, DType q) const {
    Storage storage = format_.storage(call.options);
    if (q != DType{}) storage.q = q;
    return storage;
  }

  void check_pairs(const Problem& problem, const Storage& storage) const {
    format_.refuse_if_static(problem, {amax_floor_, pow2_, amax_ceiling_});
    if (format_.has_inv_scale.is_set(problem)) format_.refuse_if_static(problem, {formula_});
    if (!storage.is_mx()) format_.refuse_with_format(problem, {scale_rounding_}, "is not an MX format");
    if (storage.is_mx() || storage.format == Format::nvfp4)
      format_.refuse_with_format(problem, {q_max_, formula_}, "has a rule of its own");
    if (storage.format == Format::nvfp4) format_.refuse_with_format(problem, {pow2_}, "has e4m3 scales");
    if (storage.format == Format::none && storage.scale() == DType::e8m0 && !pow2_.is_set(problem)) {
      problem.op->refuse(
          storage.layout == ScaleLayout::strided ? "scales is e8m0" : cat("scale_layout is ", name_of(storage.layout)),
          ", which holds only powers of two; set pow2, or an MX format");
    }
  }

  void check_bounds(const Problem& problem, const Storage& storage) const {
    const float floor = amax_floor_.real(problem), ceiling = amax_ceiling_.real(problem);
    check_not_negative(problem, "amax_floor", floor);
    check_not_negative(problem, "amax_ceiling", ceiling);
    if (ceiling != 0 && floor > ceiling)
      problem.op->refuse("amax_floor=", floor, " contradicts amax_ceiling=", ceiling, ", which is below it");
    if (const float q_max = q_max_.real(problem); q_max != 0) {
      const float limit = limit_of(storage.element());
      if (std::isnan(q_max) || q_max < 1 || q_max > limit)
        problem.op->refuse("q_max is ", q_max, "; it should be from 1 to ", limit,
                           ", the limit of q, or 0 for that limit");
    }
  }

  TensorAt x_;
  FormatArguments format_;
  Option amax_floor_, pow2_, scale_rounding_, amax_ceiling_, q_max_, formula_;
};

}  // namespace

std::unique_ptr<Stage> make_quantize(Declarations& declare) { return std::make_unique<Quantize>(declare); }

}  // namespace rtk::rows
