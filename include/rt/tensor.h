// Views of the caller's memory: devices, shapes and strides.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <type_traits>

#include "rt/dtype.h"
#include "rt/error.h"
#include "rt/rtkernels_c.h"

namespace rt {

enum class DeviceKind : std::int32_t { cpu = RT_DEVICE_CPU, cuda = RT_DEVICE_CUDA, hip = RT_DEVICE_HIP };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() noexcept { return {}; }
  static constexpr Device cuda(int index = 0) noexcept { return {DeviceKind::cuda, index}; }
  static constexpr Device hip(int index = 0) noexcept { return {DeviceKind::hip, index}; }

  /// Reads "cpu", "cuda", "cuda:1" or "hip:0".
  static Device parse(const std::string& text) {
    rt_device device{};
    detail::check(rt_device_parse(text.c_str(), &device));
    return {static_cast<DeviceKind>(device.kind), device.index};
  }

  /// The first CUDA device, else the first HIP device, else the CPU.
  static Device best() {
    rt_device device{};
    detail::check(rt_device_best(&device));
    return {static_cast<DeviceKind>(device.kind), device.index};
  }

  std::string text() const {
    if (kind == DeviceKind::cpu) return "cpu";
    return (kind == DeviceKind::cuda ? "cuda:" : "hip:") + std::to_string(index);
  }

  friend constexpr bool operator==(Device, Device) = default;
};

/// A shape or its strides, held inline. It is made from any integers, or from any range of them.
class Dims {
 public:
  static constexpr int max_rank = 6;

  constexpr Dims() noexcept = default;

  template <std::integral... Integers>
    requires(sizeof...(Integers) >= 1 && sizeof...(Integers) <= max_rank)
  constexpr Dims(Integers... values) noexcept
      : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(Integers)) {}

  template <typename Range>
    requires std::integral<std::remove_cvref_t<decltype(*std::begin(std::declval<const Range&>()))>>
  constexpr Dims(const Range& values) {
    for (const auto value : values) {
      if (size_ == max_rank) {
        throw Error(ErrorKind::invalid_argument, "a tensor has at most " + std::to_string(max_rank) + " dimensions");
      }
      (*this)[size_++] = static_cast<std::int64_t>(value);
    }
  }

  constexpr int size() const noexcept { return size_; }

  /// Up to `max_rank`. New values are zero.
  constexpr void resize(int size) noexcept {
    while (size_ > size && size_ > 0) (*this)[--size_] = 0;
    if (size > size_) size_ = size < max_rank ? size : max_rank;
  }

  constexpr const std::int64_t* data() const noexcept { return values_.data(); }
  constexpr const std::int64_t* begin() const noexcept { return data(); }
  constexpr const std::int64_t* end() const noexcept { return data() + size_; }
  constexpr std::int64_t operator[](int axis) const noexcept { return values_[static_cast<std::size_t>(axis)]; }
  constexpr std::int64_t& operator[](int axis) noexcept { return values_[static_cast<std::size_t>(axis)]; }

  friend constexpr bool operator==(const Dims&, const Dims&) = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// The strides of a row-major tensor with no gaps.
constexpr Dims contiguous_strides(const Dims& shape) noexcept {
  Dims strides = shape;
  std::uint64_t step = 1;  // Unsigned, so that an absurd shape wraps here and is refused by the op.
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(step);
    step *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

/// A view of memory that the caller owns. Strides count elements. `Tensor{}` stands for an argument left out.
struct Tensor {
  /// Any object pointer. A tensor made from a const one is refused as an output.
  struct Pointer {
    constexpr Pointer(std::nullptr_t) noexcept {}
    constexpr Pointer(void* pointer) noexcept : address(pointer) {}
    constexpr Pointer(const void* pointer) noexcept : address(const_cast<void*>(pointer)), is_const(true) {}

    void* address = nullptr;
    bool is_const = false;
  };

  constexpr Tensor() noexcept = default;

  constexpr Tensor(Pointer pointer, DType type, const Dims& sizes, Device where) noexcept
      : Tensor(pointer, type, sizes, contiguous_strides(sizes), where) {}

  constexpr Tensor(Pointer pointer, DType type, const Dims& sizes, const Dims& steps, Device where) noexcept
      : data(pointer.address), dtype(type), shape(sizes), strides(steps), device(where), read_only(pointer.is_const) {}

  constexpr bool given() const noexcept { return dtype != DType{} || data != nullptr; }
  constexpr int rank() const noexcept { return shape.size(); }

  void* data = nullptr;
  DType dtype{};
  Dims shape;
  Dims strides;
  Device device;
  bool read_only = false;
};

}  // namespace rt
