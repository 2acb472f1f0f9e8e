// One row on its way through the references of the stages. Each stage has a function in this folder, which follows
// docs/rows.md step by step and shares no code with the kernels.
#pragma once

#include <vector>

#include "ops/reference/floats.h"
#include "ops/reference/math.h"
#include "ops/rows/declarations.h"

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

  /// To the type of x.
  float rounded(float value) const;

  const Tensor& x;
  i64 number;
  i64 n;
  Values values;

 private:
  const Declarations& declared_;
  const Call& call_;
};

i64 count_rows(const Tensor& x);

/// The two functions that are no stage's. The first gives padded scales their zeros, before any row is quantised.
void reference_clear_scales(const ReferenceRow& any);
void reference_dequantize(ReferenceRow& row);

}  // namespace rtk::rows
