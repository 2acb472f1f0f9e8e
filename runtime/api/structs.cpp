#include "api/structs.h"

#include <cstdlib>
#include <new>

namespace rtk {

constexpr std::size_t largest_struct = 4096;

void check_struct_size(const void* given, std::size_t size, std::size_t known, std::string_view name) {
  if (size <= sizeof(u32) || size > largest_struct) {
    refuse(name, " has struct_size ", size, "; it should be the struct's sizeof");
  }
  const std::string_view bytes(static_cast<const char*>(given), size);
  if (bytes.find_first_not_of('\0', known) != std::string_view::npos) {
    refuse(name, " sets a field that this version of the library (", RTK_VERSION, ") does not have");
  }
}

void read_tensor(const rt_tensor* given, std::string_view name, Tensor& tensor) {
  if (given == nullptr) return;
  const rt_tensor c = read_struct(given, name);
  if (c.rank < 0 || c.rank > Dims::max_rank)
    refuse(name, " has rank ", c.rank, "; it should be from 0 to ", Dims::max_rank);
  if (c.rank > 0 && c.shape == nullptr) refuse(name, " has rank ", c.rank, ", but its shape is a null pointer");
  tensor.data = c.data;
  tensor.dtype = static_cast<DType>(c.dtype);
  tensor.device = to_device(c.device);
  tensor.read_only = c.read_only != 0;
  tensor.shape.resize(c.rank);
  tensor.strides.resize(c.rank);
  u64 step = 1;  // Unsigned, so that an absurd shape wraps here and is refused by the op.
  for (int axis = c.rank - 1; axis >= 0; step *= c.shape[axis--]) {
    tensor.shape[axis] = c.shape[axis];
    tensor.strides[axis] = c.strides != nullptr ? c.strides[axis] : static_cast<i64>(step);
  }
}

Launch read_launch(const rt_launch* given) {
  const rt_launch c = read_struct(given, "launch");
  return {c.stream, to_config(read_struct(c.config, "config")), c.max_sms, c.pdl != 0,
          static_cast<rt::Algorithm>(c.algorithm)};
}

rt::TensorMapOptions read_map_options(const rt_tensor_map_options* given) {
  const auto c = read_struct(non_null(given, "options"), "options");
  if (c.rank < 0 || c.rank > Dims::max_rank)
    refuse("tensor map: the tile has rank ", c.rank, "; it should be from 1 to ", Dims::max_rank);
  return {c.rank > 0 ? Dims(std::span(non_null(c.tile, "tile"), c.rank)) : Dims(),
          static_cast<rt::TensorMapUse>(c.use),
          c.swizzle,
          c.multicast == 0 ? 1 : c.multicast,
          c.fill_nan != 0,
          c.rewritable != 0,
          static_cast<DType>(c.internal_type)};
}

void give_text(char** out, const std::string& text) {
  non_null(out, "the place for the result");
  *out = strdup(text.c_str());
  if (*out == nullptr) throw std::bad_alloc();
}

}  // namespace rtk

void rt_free(char* text) { std::free(text); }
