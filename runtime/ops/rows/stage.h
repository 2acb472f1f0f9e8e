// A stage of a recipe, on the host: its options, its tensors, its checks, its cost, and its part of a kernel's Spec and
// parameters. docs/architecture.md says how to add one.
#pragma once

#include <cstring>
#include <memory>
#include <utility>

#include "ops/rows/rows.h"
#include "ops/rows/schedule/fit.h"

namespace rtk::rows {

/// A DType in one byte. It is 0 for a tensor that is left out.
struct TypeCode {
  u8 code = 0;

  TypeCode() = default;
  TypeCode(DType dtype) : code(static_cast<u8>(dtype)) {}

  DType dtype() const { return static_cast<DType>(code); }
  int bytes() const { return size_of(dtype()); }
  explicit operator bool() const { return code != 0; }
};

/// A kernel's source, while the stages add to it in turn.
struct KernelSource {
  const Target& target;
  const RowKind& kind;
  const Schedule* schedule;  // Null on the CPU.
  DType input_type;

  Spec spec{};
  std::string name{};  // Added to the entry point's, for what the stages' own names do not show.

  /// Puts the class `stage`, from the file of that name under templates/rows/gpu/stages or cpu/stages, next in the
  /// chain. `own` names a struct in the Spec, for a stage that a recipe may have twice.
  void chain(std::string_view file, std::string_view stage, std::string_view own = {}) {
    spec.include(cat("rows/", target.is_gpu() ? "gpu" : "cpu", "/stages/", file, target.is_gpu() ? ".cuh" : ".h"));
    stages = cat("Then<", stages, ", ", stage, "<Spec", own.empty() ? "" : ", ", own, ">>");
  }

  /// Declares what the stage's `pass` appends, as a member of the kernel's parameters.
  void parameter(std::string_view type, std::string_view member) { parameters += cat(' ', type, ' ', member, ';'); }

  /// The number of the stage's next input, among the rows that the kernel reads.
  int next_input() { return inputs++; }

  std::string stages = "Inputs<Spec>";
  std::string parameters{};
  int inputs = 1;
  bool ends_in_zeros = true;  // An unaligned row is read with zeros beyond its end, and so far they have stayed.
  bool has_wide_sum = false;  // The last stage has left an unrounded sum for a norm to take.
  bool is_turned = false;     // There has been a rope stage.
  bool reads_indices = false;

  /// For a norm.
  bool take_wide_sum() {
    if (has_wide_sum) spec.flag("norm_follows_wide_sum", true);
    return std::exchange(has_wide_sum, false);
  }
};

class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  virtual ~Stage() = default;

  // ---- On every call, as in Op. The tensors that were declared with x's shape have been checked for that already.

  /// Changes the view that all the stages then see, as `as_made` says. Only a call with indices or counts has a view.
  virtual void adapt(Call& /*view*/) const {}

  /// Checks the stage's tensors, sets the fields that follow from them, and returns the worst of their layouts.
  virtual Layout describe(const Call& /*call*/, Problem& /*problem*/) const { return Layout::dense; }
  virtual void check(const Problem& /*problem*/) const {}

  /// `call` is null while a recipe is being made.
  virtual void check_spelt_out(const Problem& /*options*/, const Call* /*call*/) const {}
  virtual void make_canonical(Problem& /*problem*/) const {}

  /// Among its tensors that have x's leading axes but not its shape: one in which those two do not merge.
  virtual TensorAt keeps_apart(const Call& /*call*/, int /*outer*/, int /*inner*/) const { return {}; }

  /// Appends what `add_to` has declared as its parameters.
  virtual void pass(const Call& call, const Rows& rows, Plan& plan) const = 0;

  /// For an output that the caller has not given. `wanted` is a type, or 0. The result has no type if the call has no
  /// such output.
  virtual rt::TensorLayout layout_of_output(const Call& /*call*/, const Tensor& x, TensorAt /*output*/,
                                            DType /*wanted*/) const {
    return layout_like(x, x.dtype);
  }

  // ---- For measuring and testing.

  /// Makes up its tensors. Those with x's shape have been, in x's type.
  virtual void arrange(Call& /*call*/, const Tensor& /*x*/) const {}

  /// Gives its indices values that make sense, in host memory.
  virtual void fill_indices(const Call& /*call*/) const {}

  /// Every row's length is a multiple of the first, and at least the second.
  virtual i64 row_step(const Problem& /*problem*/) const { return 1; }
  virtual i64 shortest_row(const Problem& /*problem*/) const { return 0; }

  // ---- What is compiled in. StageOf implements these, each of which moves `bytes` past the stage's own.

  /// Returns false, and writes nothing, if the stage would leave the values as they are.
  virtual bool write_traits(const Problem& problem, u8*& bytes, Cost& cost) const = 0;
  virtual void read_cost(const u8*& bytes, Cost& cost) const = 0;
  virtual void read_source(const u8*& bytes, KernelSource& source) const = 0;
  virtual std::size_t traits_bytes() const = 0;
};

/// `Self` has a struct `Traits`, with no padding, of all that its kernel depends on, and three functions:
///
///     std::optional<Traits> traits(const Problem&) const;  // Empty if the stage has nothing to do.
///     static void add_to(Cost&, const Traits&);
///     static void add_to(KernelSource&, const Traits&);
///
/// A stage that joins the chain before the rotation must count itself in `Cost::packed_stages`.
template <typename Self>
class StageOf : public Stage {
 public:
  bool write_traits(const Problem& problem, u8*& bytes, Cost& cost) const final {
    const std::optional<typename Self::Traits> traits = static_cast<const Self&>(*this).traits(problem);
    if (!traits) return false;
    std::memcpy(bytes, &*traits, size());
    bytes += size();
    Self::add_to(cost, *traits);
    return true;
  }

  void read_cost(const u8*& bytes, Cost& cost) const final { Self::add_to(cost, read(bytes)); }
  void read_source(const u8*& bytes, KernelSource& source) const final { Self::add_to(source, read(bytes)); }
  std::size_t traits_bytes() const final { return size(); }

 protected:
  StageOf() = default;  // NOLINT(bugprone-crtp-constructor-accessibility): StageWithBroadcasts lies between.

 private:
  static constexpr std::size_t size() {
    using Traits = typename Self::Traits;
    static_assert(std::is_empty_v<Traits> || std::has_unique_object_representations_v<Traits>);
    return std::is_empty_v<Traits> ? 0 : sizeof(Traits);
  }

  static auto read(const u8*& bytes) {
    typename Self::Traits traits{};
    std::memcpy(static_cast<void*>(&traits), bytes, size());
    bytes += size();
    return traits;
  }
};

// ---- Checks that several stages make.

void check_finite(const Problem& problem, std::string_view what, float value);
void check_not_negative(const Problem& problem, std::string_view what, float value);

/// These refuse a tensor whose type or shape is not that of x.
void check_type_of_x(const Call& call, TensorAt tensor);
void check_shape_of_x(const Call& call, TensorAt tensor);

}  // namespace rtk::rows
