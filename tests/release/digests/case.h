// A case is one line of text, such as "hadamard dtype=bf16 out=f32 m=5 n=256 width=128 fill=tiny". The line alone
// decides every input byte, so a change to how it does would change every recorded digest.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "machine.h"

namespace digests {

class Case {
 public:
  Case(const std::string& line, const Machine& machine);

  const std::string& op() const { return op_; }
  const Machine& machine() const { return machine_; }

  /// A field that the line leaves out is empty, or zero.
  std::string text(const std::string& field) const;
  std::int64_t integer(const std::string& field) const { return std::stoll('0' + text(field)); }
  float real(const std::string& field) const { return text(field).empty() ? 0 : std::stof(text(field)); }
  rt::DType dtype(const std::string& field) const;

  /// A tensor of random numbers, drawn as the field `fill` says and laid out as the field `layout` says.
  rt::Tensor data(rt::DType dtype, const rt::Dims& shape) { return make(dtype, shape, text("fill"), text("layout")); }

  /// A dense tensor of numbers near 1 or -1, whatever the case's fill.
  rt::Tensor factors(rt::DType dtype, const rt::Dims& shape) { return make(dtype, shape, "", ""); }

  /// A dense tensor with these bytes.
  rt::Tensor holding(rt::DType dtype, const rt::Dims& shape, std::span<const std::byte> bytes);

  /// One f32, which the digest leaves out.
  rt::Tensor constant(float value);

  /// XXH3-64 of every tensor's memory, with its gaps. Arithmetic does not promise a NaN's sign and payload, so
  /// without `exact_nans` all NaNs count as the same.
  std::uint64_t digest(bool exact_nans) const;

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    rt::DType dtype;
    std::size_t bytes;
  };

  rt::Tensor make(rt::DType dtype, const rt::Dims& shape, const std::string& fill, const std::string& layout);

  const Machine& machine_;
  std::string op_;
  std::map<std::string, std::string> fields_;
  std::mt19937_64 random_;  // The C++ standard fixes its every output.
  std::vector<Buffer> buffers_;
  std::vector<std::shared_ptr<void>> constants_;
};

/// Makes the case's tensors, calls its op, and returns the digest.
std::uint64_t run(Case& call);

}  // namespace digests
