// Puts a caller's arguments into a Call, by the op's description, and runs it. Every entry point of an op goes through
// this, the generic one too.
#pragma once

#include "api/structs.h"
#include "core/op.h"

namespace rtk {

class Arguments {
 public:
  enum class Outputs : u8 { needed, may_be_missing };

  Arguments(const Op& op, const rt_launch* launch, Outputs outputs = Outputs::needed);

  // Each of these takes the next parameter's value. A null tensor is one that was left out, and an integer or a type of
  // 0 stands for the default, as everywhere in the C ABI.
  void add(const rt_tensor* tensor);
  void add(const rt_tensor* const (&vectors)[2]);
  void add(i64 integer);
  void add(int integer) { add(i64{integer}); }
  void add(float real) { call_.options[take().position] = as_field(real); }
  void add(const rt_hadamard_matrix* matrix);
  void add(const rt_communicator* communicator);

  /// Gives the next parameter its default, or refuses to if it has none.
  void leave_out();

  /// For a parameter that only a user's template has, and whose value goes into `extra`.
  void pass_over() { take(); }

  const Call& call() const { return call_; }

  /// Leaves out the parameters that remain.
  void run(const void* extra = nullptr);

 private:
  const Parameter& take() { return *next_++; }

  const Op& op_;
  Outputs outputs_;
  Launch launch_;
  Call call_;
  std::vector<Parameter>::const_iterator next_;
  const rt_communicator* communicator_ = nullptr;
};

/// A struct that is zeroed has an eps of 0, with which a row of zeros gives NaN. So no eps has to be asked for as -0.0.
inline float eps_of(const Op& op, const void* options, float eps) {
  if (options == nullptr) return RT_DEFAULT_EPS;
  if (as_field(eps) == 0)
    op.refuse("eps is 0 in the options; set it to the model's or to RT_DEFAULT_EPS, or to -0.0F for none");
  return eps == 0 ? 0 : eps;
}

/// `values` are in the order of the op's parameters.
template <typename... Values>
void call_op(const Op& op, const rt_launch* launch, const Values&... values) {
  Arguments arguments(op, launch);
  (arguments.add(values), ...);
  arguments.run();
}

/// For an op whose last parameters are a quantiser's, and then perhaps a matrix. They are in `c`.
template <typename Options, typename... Values>
void call_quantizer(const Op& op, const rt_launch* launch, const Options& c, const Values&... values) {
  const auto call = [&](const auto&... last) {
    call_op(op, launch, values..., c.group, c.amax_floor, c.pow2, c.format, c.scale_layout, c.scale_rounding,
            c.inv_scale, c.amax_ceiling, c.q_max, c.formula, last..., c.per_matrix);
  };
  if constexpr (requires { c.matrix; }) {
    call(c.matrix);
  } else {
    call();
  }
}

}  // namespace rtk
