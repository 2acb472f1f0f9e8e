// quantize: codes, and a scale for each group of columns.
#include <cmath>
#include <limits>

#include "ops/reference/floats.h"
#include "ops/rows/format/tensor_scales.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

/// For the elements that take a q_max: fp8, i8, and int4's u8.
float limit_of(DType element) {
  if (const FloatFormat* const format = FloatFormat::of(element)) return static_cast<float>(format->limit());
  return element == DType::i8 ? 127 : 7;
}

/// A cache that keeps each row's scale beside it has rows on words, and no better. They still go a word at a time.
constexpr i64 least_alignment = 4;

/// In bytes, of every row of q.
i64 alignment_of(const Tensor& q) {
  u64 bits = address_of(q.data) | vector_bytes;
  for (int axis = 0; axis < q.rank() - 1; ++axis) bits |= q.shape[axis] != 1 ? static_cast<u64>(q.strides[axis]) : 0;
  return i64{1} << std::countr_zero(bits);
}

class Quantize final : public StageOf<Quantize> {
 public:
  struct Traits {
    Quantizer quantizer;
    u8 copies;
    u8 tensor_scale : 3, alignment : 5;
  };

  explicit Quantize(Declarations& declare)
      : declared_(declare),
        x_(declare.x),
        format_(declare, Operand::Role::output),
        amax_floor_(declare.option({"amax_floor", Field::Kind::real, as_field(0.0F)})),
        pow2_(declare.option({"pow2", Field::Kind::flag, 0})),
        scale_rounding_(declare.option({"scale_rounding", Field::Kind::choice, 0, scale_rounding_names})),
        amax_ceiling_(declare.option({"amax_ceiling", Field::Kind::real, as_field(0.0F)})),
        q_max_(declare.option({"q_max", Field::Kind::real, as_field(0.0F)})),
        formula_(declare.option({"formula", Field::Kind::choice, 0, formula_names})),
        must_be_static_(declare.option({"static", Field::Kind::flag, 0})),
        scatter_(declare, format_.q),
        alignment_(declare.inferred({"q_alignment", Field::Kind::integer, vector_bytes})),
        tensor_scales_(declare, format_, scatter_) {}

  void adapt(Call& view) const override {
    if (declared_.counts.of(view).given()) lay_out_for_each_expert(view.options);
  }

  Layout describe(const Call& call, Problem& problem) const override {
    if (!scatter_.is_set(problem)) {
      tensor_scales_.describe(call, problem);
      return format_.describe(call, x_.of(call), name_of(call, x_), problem);
    }
    const Layout layout = format_.describe(call, scatter_.describe(call, problem), "a row of x", problem);
    tensor_scales_.describe(call, problem);
    const i64 alignment = std::min(alignment_of(format_.q.of(call)), alignment_.of(problem));
    if (layout != Layout::unaligned || alignment < least_alignment || format_.is_swizzled(problem)) return layout;
    alignment_.set(problem, alignment);
    return Layout::dense;
  }

  void check(const Problem& problem) const override {
    if (lacks_static_scale(problem)) return check(with_static_scale(problem));
    format_.check(problem);
    tensor_scales_.check(problem);
    if (const i64 bytes = alignment_.of(problem);
        bytes != vector_bytes && (!scatter_.is_set(problem) || (bytes != 4 && bytes != 8)))
      problem.op->refuse("q_alignment is ", bytes, "; it should be 16, or with scatter=true 4 or 8");
    const Storage storage = format_.storage(problem);
    check_pairs(problem, storage);
    check_bounds(problem, storage);
  }

  void check_spelt_out(const Problem& /*options*/, const Call* call) const override {
    if (call == nullptr) return;
    format_.check_spelt_out(*call);
    if (must_be_static_.is_set(call->options) && !format_.tensor_scale(*call).of(*call).given())
      call->options.op->refuse("static_scale is missing, and the quantiser is static");
  }

  void make_canonical(Problem& problem) const override {
    if (lacks_static_scale(problem)) problem = with_static_scale(problem);
    must_be_static_.set(problem, 0);
    if (declared_.is_counted.is_set(problem)) lay_out_for_each_expert(problem);
    format_.make_canonical(problem);
    if (const auto format = format_.format.choice<Format>(problem); format != Format::none && format != Format::int4)
      pow2_.set(problem, 0);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    if (const TensorAt apart = tensor_scales_.keeps_apart(call, outer, inner); apart.at >= 0) return apart;
    if (scatter_.is_set(call.options)) return scatter_.keeps_apart(call, outer, inner);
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
    return Traits{own, scatter_.copies(problem), static_cast<u8>(tensor_scales_.kind(problem)),
                  static_cast<u8>(alignment_.of(problem))};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    const Quantizer& own = traits.quantizer;
    cost.add_output(1);
    cost.quantizes = true;
    cost.group = own.group();
    cost.codes_in_byte = own.codes_in_byte();
    cost.writes_fnuz = own.element.dtype() == DType::e4m3fnuz || own.element.dtype() == DType::e5m2fnuz;
    cost.scale_layout = own.layout;
    cost.takes_one_row |= traits.tensor_scale != 0;
    cost.reads_ends = static_cast<TensorScale>(traits.tensor_scale) == TensorScale::by_ends;
    Scatter::add_to(cost, traits.copies);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.parameter("QuantizeParams", "quantize");
    source.name += cat('_', traits.quantizer.name());
    traits.quantizer.add_to(source.spec.flag("quantizes", true));
    if (traits.alignment != vector_bytes) source.spec.constant("q_alignment", traits.alignment);
    Scatter::add_to(source, "quantize", traits.copies);
    TensorScales::add_to(source, static_cast<TensorScale>(traits.tensor_scale));
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Problem& options = call.options;
    const float ceiling = amax_ceiling_.real(options);
    float q_max = q_max_.real(options);
    if (q_max == 0 && ceiling != 0) q_max = limit_of(given_storage(call, format_.q.of(call).dtype).element());
    const Tensor& q = format_.q.of(call);
    const bool scatters = scatter_.is_set(options);
    auto& params = plan.append(device::QuantizeParams{
        amax_floor_.real(options), pow2_.is_set(options), rows.of(q),
        scatters ? format_.pass(call, scatter_.rows_of_output(call), rows) : format_.pass(call, x_.of(call), rows),
        ceiling != 0 ? ceiling : std::numeric_limits<float>::infinity(), q_max});
    if (scatters) {
      const Dims of_scales = format_.strides_of_scales(call, scatter_.rows_of_output(call));
      params.q = rows.of(q.data, scatter_.strides_along_x(call, q.strides));
      params.scales.rows = rows.of(params.scales.rows.data, scatter_.strides_along_x(call, of_scales));
      scatter_.pass(call, rows, of_scales, plan);
    }
    tensor_scales_.pass(call, rows, plan);
  }

  rt::TensorLayout layout_of_output(const Call& call, const Tensor& x, TensorAt output, DType wanted) const override {
    const bool is_q = output.at == format_.q.at;
    const bool has_tensor_scale = format_.inv_scale.of(call).given() || format_.static_scale.of(call).given();
    if (!is_q && has_tensor_scale && !format_.format.is_set(call.options)) return {};
    scatter_.refuse_to_allocate(call, output);
    Storage storage = given_storage(call, is_q ? wanted : format_.q.of(call).dtype);
    if (!is_q) storage.scales = wanted;
    return is_q ? storage.layout_of_q(call.options.op->name, x.shape)
                : storage.layout_of_scales(call.options.op->name, x.shape, Columns::adjacent);
  }

  void arrange(Call& call, const Tensor& x) const override {
    format_.arrange(call, scatter_.is_set(call.options) ? scatter_.arrange(call, x) : x);
    tensor_scales_.arrange(call, x);
    if (const i64 bytes = alignment_.of(call.options); bytes != vector_bytes) {
      Tensor& q = call.tensors[format_.q.at];
      Dims padded = q.shape;
      padded[q.rank() - 1] += bytes;
      q.strides = rt::contiguous_strides(padded);
    }
  }

  void fill_indices(const Call& call) const override {
    scatter_.fill_indices(call);
    tensor_scales_.fill_indices(call);
  }

  i64 row_step(const Problem& problem) const override { return format_.storage(problem).row_step(); }

 private:
  /// Text that says `static=true` need not also say that its calls have the scale.
  bool lacks_static_scale(const Problem& problem) const {
    return must_be_static_.is_set(problem) && !format_.has_tensor_scale(problem);
  }

  Problem with_static_scale(Problem problem) const {
    format_.has_static_scale.set(problem, 1);
    return problem;
  }

  /// Scales with a layout. Those of a whole row have none.
  void lay_out_for_each_expert(Problem& options) const {
    const bool has_layout = format_.scale_layout.is_set(options) || format_.group.is_set(options);
    if (has_layout && !scatter_.is_set(options)) format_.per_matrix.set(options, 1);
  }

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

  const Declarations& declared_;
  TensorAt x_;
  FormatArguments format_;
  Option amax_floor_, pow2_, scale_rounding_, amax_ceiling_, q_max_, formula_, must_be_static_;
  Scatter scatter_;
  Option alignment_;
  TensorScales tensor_scales_;
};

}  // namespace

std::unique_ptr<Stage> make_quantize(Declarations& declare) { return std::make_unique<Quantize>(declare); }

}  // namespace rtk::rows
