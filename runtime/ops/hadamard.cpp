// hadamard, hadamard_quantize and quantize: one op with parts left out.
#include <cmath>

#include "core/floats.h"
#include "ops/common.h"
#include "ops/hadamard_kernels.h"
#include "ops/ops.h"
#include "ops/reference_math.h"

namespace rtk {
namespace {

using Kind = Field::Kind;
using Role = Operand::Role;

constexpr i64 max_width = 32768;
constexpr i64 least_group = 32;
constexpr i64 max_group = i64{1} << 30;

// Every op's fields begin with these four, and its operands with x and its output.
enum : u8 { dtype_field, out_field, m_field, n_field };
constexpr Field dtype{"dtype", Kind::dtype}, fp8_out{"out", Kind::dtype, as_field(DType::e4m3)};
constexpr Field rows{"m", Kind::size}, columns{"n", Kind::size};
constexpr Field width{"width", Kind::integer}, pre{"pre", Kind::dtypes, 0}, scale{"scale", Kind::real, 0};
constexpr Field group{"group", Kind::integer, 0}, amax_floor{"amax_floor", Kind::real, 0}, pow2{"pow2", Kind::flag, 0};

constexpr Field rotate_fields[] = {dtype, {"out", Kind::dtype, 0},   rows, columns, width,
                                   pre,   {"post", Kind::dtypes, 0}, scale};
constexpr Field both_fields[] = {dtype, fp8_out, rows, columns, width, pre, scale, group, amax_floor, pow2};
constexpr Field quantize_fields[] = {dtype, fp8_out, rows, columns, group, amax_floor, pow2};

constexpr Operand vector(std::string_view name) { return {.name = name, .optional = true}; }
constexpr Operand rotate_operands[] = {{"x"},
                                       {.name = "out", .role = Role::output, .in_place_with = 0},
                                       vector("pre[0]"),
                                       vector("pre[1]"),
                                       vector("post[0]"),
                                       vector("post[1]")};
constexpr Operand both_operands[] = {{"x"},
                                     {"q", Role::output},
                                     {.name = "scales", .role = Role::output, .any_strides = true},
                                     vector("pre[0]"),
                                     vector("pre[1]")};
constexpr int scales_operand = 2;

float default_scale(i64 of_width) { return static_cast<float>(1 / std::sqrt(static_cast<double>(of_width))); }

class Hadamard final : public Op {
 public:
  Hadamard(const Signature& signature, std::vector<std::string> samples)
      : Op(signature), samples_(std::move(samples)) {}

  Problem describe(const Call& call) const override {
    const Tensor& x = call.tensors[0];
    const Tensor& out = call.tensors[1];
    if (x.rank() != 2) refuse("x has shape ", x.shape, "; it should be [m, n]");
    if (out.shape != x.shape)
      refuse(operands[1].name, " has shape ", out.shape, "; it should be ", x.shape, ", as x is");
    Problem problem = call.options;
    problem[dtype_field] = as_field(x.dtype);
    problem[out_field] = as_field(out.dtype);
    problem[m_field] = x.shape[0];
    problem[n_field] = x.shape[1];
    problem.layout = std::max(layout_of(x), layout_of(out));
    for (int at = first_vector(); at < std::ssize(operands); ++at) {
      const Tensor& tensor = call.tensors[at];
      if (!tensor.given()) continue;
      if (tensor.shape != Dims{x.shape[1]}) {
        refuse(operands[at].name, " has shape ", tensor.shape, "; it should be [", x.shape[1],
               "], the length of a row");
      }
      check_dtype(*this, operands[at].name, tensor.dtype, wide_floats);
      problem.layout = std::max(*problem.layout, layout_of(tensor));
    }
    const auto types = [&](int at) { return as_field(call.tensors[at].dtype, call.tensors[at + 1].dtype); };
    problem[pre_] = types(first_vector());
    problem[post_] = types(first_vector() + 2);
    if (quantizes()) {
      check(problem);
      check_scales(call.tensors[scales_operand], problem);
    }
    return problem;
  }

  void check(const Problem& problem) const override {
    check_dtype(*this, "x", problem.dtype(dtype_field), wide_floats);
    check_dtype(*this, operands[1].name, out_type(problem), quantizes() ? fp8_types : wide_floats);
    for (const int field : {pre_, post_}) {
      for (int at = 0; at < 2 && problem.dtype(field, at) != DType{}; ++at) {
        check_dtype(*this, fields[field].name, problem.dtype(field, at), wide_floats);
      }
    }
    check_divisor("width", width_of(problem), 1, max_width, problem[n_field]);
    if (problem[group_] != 0) check_divisor("group", problem[group_], least_group, max_group, problem[n_field]);
    if (!std::isfinite(problem.real(scale_))) refuse("scale is ", problem.real(scale_), "; it should be finite");
    if (const float floor = problem.real(floor_); !std::isfinite(floor) || floor < 0) {
      refuse("amax_floor is ", floor, "; it should be finite and not negative");
    }
    check_config(*this, problem.config, 0);
  }

  void make_canonical(Problem& plain) const override {
    if (plain[out_field] == plain[dtype_field]) plain[out_field] = 0;
    if (plain[scale_] != 0 && (plain.real(scale_) == 0 || plain.real(scale_) == default_scale(width_of(plain))))
      plain[scale_] = 0;
  }

  Variant classify(const Problem& problem, const Target& target) const override {
    return Variant::of(classify_hadamard(options_of(problem), problem[m_field], problem[n_field],
                                         problem.layout.value_or(Layout::dense), target));
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const auto& tensors = call.tensors;
    auto& params = plan.emplace<device::HadamardParams>();
    params.x = tensors[0].data;
    params.out = tensors[1].data;
    params.m = tensors[0].shape[0];
    params.n = tensors[0].shape[1];
    params.x_stride = params.m > 1 ? tensors[0].strides[0] : 0;
    params.out_stride = params.m > 1 ? tensors[1].strides[0] : 0;
    for (int at = 0; at < 2; ++at) {
      params.pre[at] = tensors[first_vector() + at].data;
      params.post[at] = tensors[first_vector() + 2 + at].data;
    }
    if (quantizes()) {
      const Tensor& scales = tensors[scales_operand];
      params.scales = static_cast<float*>(scales.data);
      params.scales_row_stride = scales.strides[0];
      params.scales_group_stride = scales.rank() == 2 ? scales.strides[1] : 0;
    }
    params.scale = scale_of(call.options);
    params.amax_floor = call.options.real(floor_);
    params.pow2 = call.options[pow2_] != 0;
    plan_hadamard(kernel, target, max_sms, params, plan);
  }

  Variant general(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(HadamardVariant{options_of(problem)});
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    return field == m_field ? hadamard_row_counts() : hadamard_row_lengths(options_of(problem));
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return hadamard_candidates(variant.as<HadamardVariant>(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return instantiate_hadamard(name, variant.as<HadamardVariant>(), config, target);
  }

  Call arrange(const Problem& problem) const override {
    const i64 m = problem[m_field];
    const i64 n = problem[n_field];
    Call call{problem, {unplaced(problem.dtype(dtype_field), {m, n}), unplaced(out_type(problem), {m, n})}};
    if (quantizes())
      call.tensors[scales_operand] =
          unplaced(DType::f32, problem[group_] != 0 ? Dims{m, n / problem[group_]} : Dims{m});
    for (int at = 0; at < 4; ++at) {
      const DType type = problem.dtype(at < 2 ? pre_ : post_, at % 2);
      if (type != DType{}) call.tensors[first_vector() + at] = unplaced(type, {n});
    }
    return call;
  }

  Problem round_up_sizes(const Problem& problem) const override {
    Problem valid = problem;
    valid[n_field] = round_up(problem[n_field], std::max(width_of(problem), problem[group_]));
    return valid;
  }

  void reference(const Call& call) const override {
    const Tensor& x = call.tensors[0];
    const Tensor& out = call.tensors[1];
    const Tensor& scales = call.tensors[scales_operand];
    const i64 n = x.shape[1];
    const i64 together = call.options[group_] != 0 ? call.options[group_] : n;
    const std::vector<float> before = product(call, first_vector());
    const std::vector<float> after = product(call, first_vector() + 2);
    const float by = scale_of(call.options);
    std::vector<float> v(n);
    for (i64 row = 0; row < x.shape[0]; ++row) {
      for (i64 c = 0; c < n; ++c) v[c] = load_float(x, row * x.strides[0] + c) * (before[c] * by);
      reference_transform(v, width_of(call.options));
      for (i64 c = 0; c < n && !quantizes(); ++c) store_number(out, row * out.strides[0] + c, v[c] * after[c]);
      for (i64 c = 0; c < n && quantizes(); c += together) {
        store_number(scales, row * scales.strides[0] + (c > 0 ? c / together * scales.strides[1] : 0),
                     reference_quantize(std::span(v).subspan(c, together), out, row * out.strides[0] + c,
                                        call.options.real(floor_), call.options[pow2_] != 0));
      }
    }
  }

  std::vector<std::string> samples() const override { return samples_; }

 private:
  /// A field that an op lacks is given the last position, which none of them reaches and so is always 0.
  static constexpr int absent = Problem::max_fields - 1;

  int position(std::string_view field) const {
    const auto found = std::ranges::find(fields, field, &Field::name);
    return found != fields.end() ? static_cast<int>(found - fields.begin()) : absent;
  }

  bool quantizes() const { return group_ != absent; }
  int first_vector() const { return quantizes() ? 3 : 2; }
  i64 width_of(const Problem& problem) const { return width_ != absent ? problem[width_] : 1; }
  static DType out_type(const Problem& problem) {
    return problem.dtype(problem[out_field] != 0 ? out_field : dtype_field);
  }

  float scale_of(const Problem& problem) const {
    return problem.real(scale_) != 0 ? problem.real(scale_) : default_scale(width_of(problem));
  }

  HadamardOptions options_of(const Problem& problem) const {
    const auto code = [&](int field, int at) { return static_cast<u8>(problem.dtype(field, at)); };
    return {code(dtype_field, 0),
            static_cast<u8>(out_type(problem)),
            {code(pre_, 0), code(pre_, 1)},
            {code(post_, 0), code(post_, 1)},
            static_cast<u8>(ceil_log2(width_of(problem))),
            quantizes(),
            static_cast<int>(problem[group_])};
  }

  void check_divisor(std::string_view what, i64 value, i64 least, i64 most, i64 n) const {
    if (!is_pow2(value) || value < least || value > most) {
      refuse(what, " is ", value, "; it should be a power of two from ", least, " to ", most);
    }
    if (n != Field::unset && (n & (value - 1)) != 0)
      refuse(what, " is ", value, ", which does not divide n=", n, ", the length of a row");
  }

  void check_scales(const Tensor& scales, const Problem& problem) const {
    check_dtype(*this, "scales", scales.dtype, {DType::f32});
    const i64 m = problem[m_field];
    const i64 groups = problem[group_] != 0 ? problem[n_field] / problem[group_] : 1;
    if (scales.shape != Dims{m, groups} && (groups != 1 || scales.shape != Dims{m})) {
      refuse("scales has shape ", scales.shape, "; it should be ", groups == 1 ? cat(Dims{m}, " or ") : "",
             Dims{m, groups}, ", one for each ", problem[group_] != 0 ? "group" : "row");
    }
  }

  /// Of the two vectors from operand `first` on.
  static std::vector<float> product(const Call& call, int first) {
    std::vector<float> factors(call.tensors[0].shape[1], 1);
    for (const Tensor& tensor : {call.tensors[first], call.tensors[first + 1]}) {
      for (i64 c = 0; tensor.given() && c < tensor.shape[0]; ++c) factors[c] *= load_float(tensor, c);
    }
    return factors;
  }

  std::vector<std::string> samples_;
  int width_ = position("width");
  int pre_ = position("pre");
  int post_ = position("post");
  int scale_ = position("scale");
  int group_ = position("group");
  int floor_ = position("amax_floor");
  int pow2_ = position("pow2");
};

}  // namespace

const Op& hadamard_op() {
  static const auto& op = *new Hadamard(
      {"hadamard", 1, rotate_fields, rotate_operands, "x, out, *, width, pre, post, scale"},
      {"dtype=bf16 m=8192 n=5120 width=128 post=f16,f32",
       "dtype=f16 out=f32 m=8192 n=4096 width=1024 pre=bf16 scale=0.5", "dtype=bf16 m=4096 n=8192 width=8192"});
  return op;
}

const Op& hadamard_quantize_op() {
  static const auto& op =
      *new Hadamard({"hadamard_quantize", 1, both_fields, both_operands,
                     "x, q, scales, *, width, pre, scale, group, amax_floor, pow2"},
                    {"dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16",
                     "dtype=f16 out=e5m2fnuz m=8192 n=4096 width=64 group=32 amax_floor=0.0001 pow2=true"});
  return op;
}

const Op& quantize_op() {
  static const auto& op = *new Hadamard(
      {"quantize", 1, quantize_fields, std::span(both_operands).first(3), "x, q, scales, *, group, amax_floor, pow2"},
      {"dtype=bf16 out=e4m3fnuz m=8192 n=7168 group=128", "dtype=f32 out=e5m2 m=8192 n=2880"});
  return op;
}

}  // namespace rtk
