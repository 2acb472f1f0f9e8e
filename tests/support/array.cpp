#include "support/array.h"

#include "core/extent.h"

namespace test {

Array::Array(Executor& executor, DType dtype, const Dims& shape, u64 seed)
    : tensor(nullptr, dtype, shape, executor.device()),
      bytes(element_count(tensor) * size_of(dtype)),
      harness_(executor.harness()) {
  Random random(seed);
  fill_random(bytes, dtype, Fill::ordinary, random);
  tensor.data = harness_->allocate(std::ssize(bytes));
  upload();
}

Tensor Array::view(const Dims& shape, const Dims& strides, i64 offset) const {
  return {static_cast<u8*>(tensor.data) + offset * size_of(tensor.dtype), tensor.dtype, shape, strides, tensor.device};
}

void Array::upload() { harness_->upload(tensor.data, bytes.data(), std::ssize(bytes)); }

Array& Array::download() {
  harness_->download(bytes.data(), tensor.data, std::ssize(bytes));
  return *this;
}

Tensor Array::host() const { return {const_cast<u8*>(bytes.data()), tensor.dtype, tensor.shape, Device::cpu()}; }

}  // namespace test
