// What every C entry point needs: the process's engine, the C structs read safely, and a wall against exceptions.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include "engine/engine.h"

namespace rtk {

/// Made on first use, and never destroyed: the host may call in while it exits.
Engine& engine();

std::vector<const Op*> builtin_ops();

/// Keeps the message of the exception in flight for rt_last_error, and returns its status.
rt_status report_exception() noexcept;

template <typename Body>
rt_status guarded(const Body& body) noexcept {
  try {
    body();
    return RT_OK;
  } catch (...) {
    return report_exception();
  }
}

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

inline Call read_call(const Problem& options, std::initializer_list<const rt_tensor*> tensors, const Launch& launch) {
  Call call{options};
  call.options.config = launch.config;
  for (int at = 0; const rt_tensor* tensor : tensors) {
    read_tensor(tensor, options.op->operands[at].name, call.tensors[at]);
    ++at;
  }
  return call;
}

Problem read_problem(const char* text);

/// For the caller to release with rt_free.
void give_text(char** out, const std::string& text);

}  // namespace rtk
