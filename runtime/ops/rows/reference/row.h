// One row on its way through the references of the stages. Each stage has a function in this folder, which follows
// docs/recipes.md step by step and shares no code with the kernels.
#pragma once

#include <vector>

#include "ops/reference/floats.h"
#include "ops/reference/math.h"
#include "ops/rows/tensors/indices.h"
#include "rows/stages/activation.h"

namespace rtk::rows {

using Values = std::vector<float>;

class ReferenceRow {
 public:
  /// `number` counts over the leading axes of x, which every tensor with rows shares.
  ReferenceRow(const Declarations& declared, const Call& call, i64 number)
      : x(declared.x.of(call)), number(number), n(x.shape[x.rank() - 1]), declared_(declared), call_(call) {}

  /// By the name that its stage declares. A tensor that the op lacks is left out, and such an option is 0.
  const Tensor& tensor(std::string_view name) const;
  i64 option(std::string_view key) const;
  float real(std::string_view key) const { return std::bit_cast<float>(static_cast<u32>(option(key))); }

  /// The offset of this row in a tensor.
  i64 start(const Tensor& in) const;
  Values read(const Tensor& from) const;
  void write(const Tensor& to, const Values& row) const;

  /// This row of a tensor that broadcasts against the rows. One that is left out is `otherwise` everywhere.
  Values broadcast(const Tensor& from, float otherwise = 0) const;

  /// The row's place along a leading axis of x, and its offset in a tensor that has the first `count` of those axes,
  /// from its axis `first` on.
  i64 place(int axis) const;
  i64 token_offset(const Tensor& in, int first, int count) const;

  /// The rows of an output that a sink writes this one to, as rows of an x with the output's leading axes.
  std::vector<ReferenceRow> destinations(std::string_view sink, const Tensor& output) const;

  bool has_stage(std::string_view name) const { return declared_.has_stage(name); }
  bool is_live() const;
  const Tensor& x_as_made() const { return as_made(call_).tensors[0]; }

  /// To the type of x.
  float rounded(float value) const;

  Tensor x;
  i64 number;
  i64 n;
  Values values;
  Values wide_sum;  // What add_residual has left unrounded, until a norm takes it.

 private:
  const Declarations& declared_;
  const Call& call_;
};

/// What a norm starts from.
inline Values take_input_of_norm(ReferenceRow& row) {
  return row.wide_sum.empty() ? row.values : std::exchange(row.wide_sum, {});
}

/// Of one value, and to be rounded to `type`.
float reference_activation(rt::device::Activation activation, float value, DType type);

/// The two functions that are no stage's. The first gives padded scales their zeros, before any row is quantised.
void reference_clear_scales(const ReferenceRow& any);
void reference_dequantize(ReferenceRow& row);

}  // namespace rtk::rows
