// An op is a table of pure functions. It knows no backend: all that it sees of the machine is a Target.
//
// Dispatch, warm-up, tuning, `rtk` and the conformance suite are each written once, over this interface.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "core/call.h"
#include "core/kernel.h"
#include "core/measurable.h"
#include "core/problem.h"
#include "core/signature.h"
#include "core/target.h"
#include "rt/formats.h"

namespace rtk {

/// Begins the name of every op that a user registers, so that no later built-in op can take it.
inline constexpr std::string_view user_op_prefix = "user.";

class Op : public Signature, public Measurable {
 public:
  explicit Op(const Signature& signature) : Op(signature, parameters_of(signature)) {}
  Op(const Signature& signature, std::vector<Parameter> parameters);

  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// The options of a call that sets none.
  const Problem& defaults() const { return defaults_; }

  /// The position of the field that counts tokens, or -1.
  int token_field() const { return token_field_; }

  /// A bit for each size that a recorded manifest leaves open: the token count, or all if the op cannot tell which it
  /// is.
  u64 open_sizes() const { return open_sizes_; }

  /// What it was made from: its name, or a recipe's text. It ends with a zero.
  virtual std::string_view text() const { return name; }

  /// The name and the fields of a problem's text.
  virtual void append_fields(std::string& out, const Problem& problem) const;

  // ---- On every call. These allocate nothing unless they throw.

  /// Checks that the tensors' shapes and types agree, and fills in the problem's fields from them.
  virtual Problem describe(const Call& call) const = 0;

  /// Checks a problem's values and config, whether they came from tensors or from text. A size may be unset.
  virtual void check(const Problem& problem) const = 0;

  /// Refuses a caller's call that leaves out an option whose default is unsafe. Problem text may leave it out.
  virtual void check_spelt_out(const Call& /*call*/) const {}

  /// Gives one spelling to options that have two, such as a value that is the default anyway.
  virtual void make_canonical(Problem& /*problem*/) const {}

  /// False for an option that only says what data to measure the op on. A tuning record serves calls whatever its
  /// value.
  virtual bool shows_in_call(int /*field*/) const { return true; }

  /// Sorts a closed, non-empty problem into one of finitely many variants. `sizes_to_try` must reach them all.
  virtual Variant classify(const Problem& problem, const Target& target) const = 0;

  /// The same variant with the problem's sizes compiled in, if that makes a faster kernel. It takes the same configs
  /// and gives the same bytes. No call needs one. It depends on no size
  /// that is unset. It is never launched with a cap on multiprocessors, so its blocks need not loop over the work.
  virtual std::optional<Variant> sized(const Variant& /*variant*/, const Problem& /*problem*/) const { return {}; }

  /// Whether a kernel gives the right bytes for a problem that has the same general variant. The kernel may be sized,
  /// and may have been meant for another token count. By default it serves only its own variant's problems.
  virtual bool serves(const Variant& variant, const Problem& problem, const Target& target) const;

  /// The launch geometry and parameters for actual tensors. `plan.block` starts as the kernel's.
  virtual void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const = 0;

  /// For a binding that allocates: an output that the call has not been given, of type `wanted` unless that is 0. It
  /// has no type if the call has no such output.
  virtual rt::TensorLayout layout_of_output(const Call& /*call*/, int /*operand*/, DType /*wanted*/) const {
    refuse("its outputs have to be given; only those of recipes and row ops follow from the inputs");
  }

  // ---- When a kernel is needed.

  /// The variant that serves every size and layout of a problem with these options. By default, that of the
  /// strided layout, which will do for an op whose sizes make no difference there.
  virtual Variant general(const Problem& problem, const Target& target) const;

  /// The values that warm-up gives to a size that was left out: at least one from each class that `classify` tells
  /// apart, on any target. `sizes_across` makes such a list. Warm-up tries every combination, in the order of the
  /// fields, so earlier sizes are set and later ones may be unset. The default suits a size that makes no difference.
  virtual std::vector<i64> sizes_to_try(const Problem& /*problem*/, int /*field*/) const { return {1}; }

  /// What else has to be loaded wherever this op is used.
  virtual std::vector<Problem> companions() const { return {}; }

  /// The configs worth trying, best guess first.
  virtual std::vector<Config> candidates(const Variant& variant, const Target& target) const = 0;

  /// Where the tuner looks next. By default, each field that is in use doubled and halved, and the tile made longer and
  /// wider at the same area. `check` may refuse some of them.
  virtual std::vector<Config> neighbours(const Config& config) const;

  /// Whether the tuner could have chosen this config. A record with any other is ignored.
  virtual bool may_be_tuned_to(const Config& /*config*/, const Target& /*target*/) const { return true; }

  /// Takes any config that `check` does, once the first candidate has filled in its zeros.
  virtual Instance instantiate(const Variant& variant, const Config& config, const Target& target) const = 0;

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    rtk::refuse(name, ": ", parts...);
  }

 protected:
  void set_defaults(const Problem& options) { defaults_.values = options.values; }

 private:
  std::vector<Parameter> parameters_;
  Problem defaults_{this};
  int token_field_ = -1;
  u64 open_sizes_ = 0;
};

/// Where a variant may change as one size grows.
struct SizeClasses {
  std::vector<i64> limits{};     // It may change between each of these and the next size up,
  std::vector<i64> multiples{};  // and with whether each of these divides the size. Each divides the next.
  i64 step = 1;                  // The op takes only multiples of this.
};

/// The smallest size of each class, in rising order.
std::vector<i64> sizes_across(SizeClasses classes);

}  // namespace rtk
