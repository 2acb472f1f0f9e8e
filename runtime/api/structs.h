// Reading and writing the C ABI's structs and text, for a caller that may be older or newer than the library.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include "base/text.h"
#include "rt/formats.h"
#include "rt/tensor_map.h"

namespace rtk {

class Communicator;
class SignMatrix;

template <typename T>
T* non_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse(name, " is a null pointer");
  return pointer;
}

void check_struct_size(const void* given, std::size_t size, std::size_t known, std::string_view name);

/// A struct from a caller that may be older or newer than the library. Fields that it lacks are zero, as are all if it
/// is null. Fields that the library lacks must be zero.
template <typename Struct>
Struct read_struct(const Struct* given, std::string_view name) {
  if (given != nullptr && given->struct_size == sizeof(Struct)) return *given;
  Struct known{};
  if (given == nullptr) return known;
  check_struct_size(given, given->struct_size, sizeof(Struct), name);
  std::memcpy(&known, given, std::min<std::size_t>(given->struct_size, sizeof(Struct)));
  return known;
}

/// The caller's structs may have another size than ours, and say so in the first.
template <typename Struct>
Struct read_element(const Struct* array, int index, std::string_view name) {
  const std::size_t size = non_null(array, name)->struct_size;
  return read_struct(reinterpret_cast<const Struct*>(reinterpret_cast<const char*>(array) + index * size), name);
}

/// Fills in as much as the caller's struct has room for, if it is not null.
template <typename Struct>
void write_struct(Struct* given, Struct value, std::string_view name) {
  if (given == nullptr) return;
  value.struct_size = given->struct_size;
  check_struct_size(given, given->struct_size, given->struct_size, name);
  std::memcpy(given, &value, std::min<std::size_t>(value.struct_size, sizeof(Struct)));
}

inline Device to_device(rt_device device) { return {static_cast<DeviceKind>(device.kind), device.index}; }

inline Config to_config(const rt_config& c) {
  return {c.block_m, c.block_n, c.num_warps, c.num_stages, c.num_ctas, c.tma};
}

/// A null pointer gives a tensor that was left out.
void read_tensor(const rt_tensor* given, std::string_view name, Tensor& tensor);
Launch read_launch(const rt_launch* given);
rt::TensorMapOptions read_map_options(const rt_tensor_map_options* given);

inline Communicator& from_handle(const rt_communicator* handle) {
  return *reinterpret_cast<Communicator*>(const_cast<rt_communicator*>(non_null(handle, "the communicator")));
}

inline const SignMatrix& from_handle(const rt_hadamard_matrix* handle) {
  return *reinterpret_cast<const SignMatrix*>(non_null(handle, "the matrix"));
}

/// For the caller to release with rt_free.
void give_text(char** out, const std::string& text);

inline void write_layout(rt_tensor_layout* place, const rt::TensorLayout& layout, std::string_view name) {
  rt_tensor_layout c{.dtype = static_cast<rt_dtype>(layout.dtype), .rank = layout.shape.size(), .bytes = layout.bytes};
  std::ranges::copy(layout.shape, +c.shape);
  std::ranges::copy(layout.strides, +c.strides);
  write_struct(place, c, name);
}

}  // namespace rtk
