// A tensor that broadcasts against the rows by NumPy's rules, such as a norm's weight, with the fields that describe
// it.
#pragma once

#include "ops/rows/stage.h"

namespace rtk::rows {

using device::Shape;

/// Along the axes of x, and 0 where the tensor repeats.
Dims broadcast_strides(const Tensor& tensor, const Tensor& x);

/// Refuses a tensor that does not broadcast to the shape of x.
void check_broadcasts(const Call& call, TensorAt tensor);

/// A tensor's type and Shape, in one byte.
struct Given {
  u8 type : 6 = 0;
  u8 shape_code : 2 = 0;

  DType dtype() const { return static_cast<DType>(type); }
  Shape shape() const { return static_cast<Shape>(shape_code); }
  explicit operator bool() const { return shape() != Shape::none; }

  void add_to(Cost& cost) const;

  /// As the kernel's type, and the same under the name `alias` with a member of the parameters for it.
  std::string text() const;
  void add_to(KernelSource& source, std::string_view alias, std::string_view member) const;
};

class Broadcast {
 public:
  /// What problem text means by saying nothing of the tensor: one value for each column in the type of x, or no tensor.
  enum class Presence : u8 { required, usual, unusual };
  enum class Types : u8 { any_float, that_of_x };

  Broadcast(Declarations& declare, std::string_view name, Presence presence, Types types = Types::any_float);

  Given given(const Problem& problem) const;

  // These are as in Stage.
  Layout describe(const Call& call, Problem& problem) const;
  void check(const Problem& problem) const;
  void make_canonical(Problem& problem) const;
  TensorAt keeps_apart(const Call& call, int outer, int inner) const;
  void pass(const Call& call, const Rows& rows, Plan& plan) const;
  void arrange(Call& call, const Tensor& x) const;

  const TensorAt tensor;

 private:
  Presence presence_;
  Types types_;
  Option dtype_, type_, shape_;
};

/// A stage whose only tensors are some that broadcast.
template <typename Self>
class StageWithBroadcasts : public StageOf<Self> {
 public:
  Layout describe(const Call& call, Problem& problem) const override {
    Layout layout = Layout::dense;
    for (const Broadcast& one : broadcasts) layout = std::max(layout, one.describe(call, problem));
    return layout;
  }

  void check(const Problem& problem) const override {
    for (const Broadcast& one : broadcasts) one.check(problem);
  }

  void make_canonical(Problem& problem) const override {
    for (const Broadcast& one : broadcasts) one.make_canonical(problem);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    for (const Broadcast& one : broadcasts) {
      if (const TensorAt apart = one.keeps_apart(call, outer, inner); apart.at >= 0) return apart;
    }
    return {};
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    for (const Broadcast& one : broadcasts) one.pass(call, rows, plan);
  }

  void arrange(Call& call, const Tensor& x) const override {
    for (const Broadcast& one : broadcasts) one.arrange(call, x);
  }

 private:
  friend Self;
  StageWithBroadcasts() = default;

  std::vector<Broadcast> broadcasts;
};

}  // namespace rtk::rows
