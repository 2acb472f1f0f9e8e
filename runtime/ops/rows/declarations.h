// The fields and operands of a row op. Its stages declare them, and keep the places that they are given.
#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "base/text.h"
#include "core/signature.h"

namespace rtk::rows {

/// The place of an option in a Problem. One that the op does not offer has its default, and setting it does nothing.
struct Option {
  int at = -1;
  i64 otherwise = 0;

  i64 of(const Problem& problem) const { return at >= 0 ? problem[at] : otherwise; }
  bool is_set(const Problem& problem) const { return of(problem) != 0; }
  float real(const Problem& problem) const { return std::bit_cast<float>(static_cast<u32>(of(problem))); }
  DType dtype(const Problem& problem, int which = 0) const {
    return static_cast<DType>(of(problem) >> 8 * which & 0xff);
  }

  template <typename Enum>
  Enum choice(const Problem& problem) const {
    return static_cast<Enum>(of(problem));
  }

  void set(Problem& problem, i64 value) const {
    if (at >= 0) problem[at] = value;
  }
};

/// The place of a tensor in a Call. One that the op does not offer reads as a tensor that was left out.
struct TensorAt {
  int at = -1;

  const Tensor& of(const Call& call) const { return call.tensors[at]; }

  /// For Op::arrange. A type of 0 leaves the tensor out.
  void arrange(Call& call, DType dtype, const Dims& shape) const {
    if (at >= 0 && dtype != DType{}) call.tensors[at] = {nullptr, dtype, shape, Device::cpu()};
  }
};

/// How a named call spells what its stages declare. A recipe has none: it offers everything, by the stages' own names.
struct Spelling {
  std::string_view call{};    // As in a Signature. The call offers only these tensors, and the first is x.
  std::string_view fields{};  // In the order of problem text. "out=store.to" gives a field another name.
};

class Expression;

class Declarations {
 public:
  /// What is known of a field beside its Field.
  struct Origin {
    std::string key{};         // "rms_norm.eps", or just "dtype".
    std::string_view stage{};  // Empty for the input's type and sizes.
    bool is_inferred = false;  // A call takes it from its tensors.
  };

  /// The tensors of the stage that is being declared.
  struct Tensors {
    std::vector<TensorAt> all{};
    std::vector<TensorAt> inputs{};  // Those that are read beside x, row by row.
    std::vector<TensorAt> rows{};    // Those and the outputs that have x's shape.
  };

  /// Declares x, its type and its sizes, unless `x_is_output`, which leaves x to be declared by `output_x`.
  explicit Declarations(const Spelling& spelling, bool x_is_output = false);
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  /// What follows belongs to this stage. A named call may run without one that `is_optional`. Returns the flag that
  /// says whether a problem has the stage.
  Option begin(std::string_view stage, bool is_optional);
  bool is_optional() const { return is_optional_; }
  const Tensors& tensors() const { return tensors_; }

  /// One that the caller sets, and one that follows from the tensors.
  Option option(const Field& field) { return add(field, false); }
  Option inferred(const Field& field) { return add(field, true); }

  /// A tensor of x's shape that the kernel reads, and one that it writes. An input of another type than x's is its
  /// stage's own to read.
  TensorAt input(Operand operand);
  TensorAt output(Operand operand);

  /// Any other, which the stage checks itself.
  TensorAt tensor(Operand operand);

  /// For a name that is no literal. The text lives as long as this object.
  std::string_view keep(std::string name) { return names_.emplace_back(std::move(name)); }
  bool has_stage(std::string_view name) const { return std::ranges::count(origins_, name, &Origin::stage) > 0; }
  bool is_first_stage() const { return stages_ == 1; }
  bool is_named() const { return !spelling_.call.empty(); }

  /// Declares what belongs to no one stage. It comes after them all.
  void end_stages();

  /// Lets x have any stride along a row. Only the first stage may.
  void take_any_strides() { operands_[x.at].any_strides = true; }
  void output_x(std::string_view name) { x = tensor({name, Operand::Role::output}); }

  /// It points into this object.
  Signature signature(std::string_view name, bool runs_empty);

  const std::vector<Origin>& origins() const { return origins_; }

  TensorAt x;
  Option dtype, m, heads, n;

  TensorAt slots, expert_slots, counts;
  Option copies;  // The length of a row of expert_slots, or 0.
  Option is_counted;
  std::vector<Option> scatters;  // Each sink's option of that name.

  const Expression* expression = nullptr;  // That of the map stage, whose tensors it names.

 private:
  Option add(Field field, bool is_inferred);

  Spelling spelling_;
  std::string_view stage_;
  int stages_ = 0;
  bool is_optional_ = false;
  Tensors tensors_;
  std::vector<Field> fields_;
  std::vector<Origin> origins_;
  std::vector<Operand> operands_;
  std::string call_;
  std::deque<std::string> names_;
};

}  // namespace rtk::rows
