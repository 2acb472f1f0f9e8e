// Device memory with a copy on the host, for tests that go through the public API.
#pragma once

#include <memory>
#include <vector>

#include "core/backend.h"
#include "measure/placement.h"
#include "ops/reference/floats.h"

namespace test {

using namespace rtk;

class Array {
 public:
  /// Contiguous, and full of ordinary random numbers.
  Array(Executor& executor, DType dtype, const Dims& shape, u64 seed = 1);

  operator const Tensor&() const { return tensor; }

  /// The same memory under another shape, from element `offset` on.
  Tensor view(const Dims& shape, const Dims& strides, i64 offset = 0) const;

  void upload();

  /// Work on a stream other than the array's own must have been waited for.
  Array& download();

  /// Of the host's copy.
  i64 size() const { return std::ssize(bytes) / size_of(tensor.dtype); }
  u64 bits(i64 at) const { return load_bits(host(), at); }
  double operator[](i64 at) const { return load_number(host(), at); }
  void set(i64 at, double value) const { store_number(host(), at, value); }
  void set_bits(i64 at, u64 value) const { store_bits(host(), at, value); }
  Tensor host() const;

  /// Launches on this stream are waited for by `download`.
  Launch launch() const { return {.stream = harness_->stream()}; }

  Tensor tensor;
  std::vector<u8> bytes;

 private:
  std::unique_ptr<Harness> harness_;
};

}  // namespace test
