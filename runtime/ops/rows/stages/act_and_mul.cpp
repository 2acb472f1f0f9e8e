// act_and_mul: T(T(act(x)) * up).
#include <cmath>

#include "ops/rows/stages/activations.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

bool are_interleaved(const Tensor& gate, const Tensor& up) {
  return column_stride(gate) == 2 && up.strides == gate.strides &&
         address_of(up.data) == address_of(gate.data) + size_of(gate.dtype);
}

/// The matrix whose even columns are `gate`.
Tensor with_odd_columns(Tensor gate) {
  gate.shape[gate.rank() - 1] *= 2;
  gate.strides[gate.rank() - 1] = 1;
  return gate;
}

class ActAndMul final : public StageOf<ActAndMul> {
 public:
  struct Traits {
    Activation activation;
    u8 clamps : 4, interleaved : 4;
  };

  explicit ActAndMul(Declarations& declare)
      : x_(declare.x),
        up_(declare.input({.name = "up", .any_strides = true})),
        activation_(declare.option({"activation", Field::Kind::choice, 0, activation_names})),
        clamp_(declare.option({"clamp", Field::Kind::real, as_field(0.0F)})),
        interleaved_(declare.inferred({"interleaved", Field::Kind::flag, 0})),
        reads_x_(declare.is_first_stage()) {
    if (reads_x_) declare.take_any_strides();
  }

  Layout describe(const Call& call, Problem& problem) const override {
    const Tensor &gate = x_.of(call), &up = up_.of(call);
    check_type_of_x(call, up_);
    const bool interleaved = reads_x_ && are_interleaved(gate, up);
    interleaved_.set(problem, interleaved ? 1 : 0);
    return interleaved ? layout_of(with_odd_columns(gate)) : std::max(layout_of(gate), layout_of(up));
  }

  void check(const Problem& problem) const override {
    if (interleaved_.is_set(problem) && !reads_x_)
      problem.op->refuse("interleaved=true needs act_and_mul to be the first stage");
    if (const float clamp = clamp_.real(problem); std::isnan(clamp) || clamp < 0)
      problem.op->refuse("clamp is ", clamp, "; it should be positive, or infinity for none");
  }

  void check_spelt_out(const Problem& options, const Call* /*call*/) const override {
    if (activation_.choice<Activation>(options) == Activation::swiglu_oai && clamp_.real(options) == 0)
      options.op->refuse("activation=swiglu_oai needs clamp, which is 7 for gpt-oss, or infinity for none");
  }

  void make_canonical(Problem& problem) const override {
    if (std::isinf(clamp_.real(problem))) clamp_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    const float clamp = clamp_.real(problem);
    return Traits{activation_.choice<Activation>(problem), clamp > 0 && std::isfinite(clamp) ? u8{1} : u8{0},
                  static_cast<u8>(interleaved_.of(problem))};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    ++cost.inputs;
    cost.has_gaps = true;
    cost.interleaved = traits.interleaved != 0;
    cost.instructions += instructions_of(traits.activation) + 2 * traits.clamps;
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("act_and_mul", "ActAndMul");
    source.parameter("f32", "clamp");
    add_activation(source, "Gated", traits.activation);
    source.spec.flag("clamps", traits.clamps != 0).constant("up_input", source.next_input());
  }

  void pass(const Call& call, const Rows& /*rows*/, Plan& plan) const override {
    plan.append(clamp_.real(call.options));
  }

  void arrange(Call& call, const Tensor& /*x*/) const override {
    Dims& strides = call.tensors[x_.at].strides;
    if (!interleaved_.is_set(call.options)) return;
    for (int axis = 0; axis < strides.size(); ++axis)
      strides[axis] = static_cast<i64>(2 * static_cast<u64>(strides[axis]));
    call.tensors[up_.at].strides = strides;
  }

 private:
  TensorAt x_, up_;
  Option activation_, clamp_, interleaved_;
  bool reads_x_;
};

}  // namespace

std::unique_ptr<Stage> make_act_and_mul(Declarations& declare) { return std::make_unique<ActAndMul>(declare); }

}  // namespace rtk::rows
