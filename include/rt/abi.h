// Turns the C++ types into the structs of the C ABI. Nothing here is meant to be called by users.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rt/error.h"
#include "rt/launch.h"
#include "rt/rtkernels_c.h"
#include "rt/tensor.h"

namespace rt::detail {

/// Each line of `text` ends with a newline.
inline std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = text.find('\n', begin);
    lines.push_back(text.substr(begin, end - begin));
  }
  return lines;
}

inline std::string with_commas(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
  return list;
}

template <typename Struct>
Struct zeroed() {
  Struct c{};
  c.struct_size = sizeof(c);
  return c;
}

constexpr rt_device to_c(Device device) noexcept { return {static_cast<std::int32_t>(device.kind), device.index}; }

constexpr rt_config to_c(const Config& config) noexcept {
  return {sizeof(rt_config), config.block_m,  config.block_n, config.num_warps,
          config.num_stages, config.num_ctas, config.tma};
}

/// Converts to `const rt_tensor*`, which is null for a tensor that was left out.
class CTensor {
 public:
  explicit CTensor(const Tensor& tensor) : given_(tensor.given()) {
    if (tensor.strides.size() != tensor.rank()) refuse_strides(tensor);
    c_.struct_size = sizeof(c_);
    c_.dtype = static_cast<rt_dtype>(tensor.dtype);
    c_.data = tensor.data;
    c_.device = to_c(tensor.device);
    c_.rank = tensor.rank();
    c_.read_only = tensor.read_only ? 1 : 0;
    c_.shape = tensor.shape.data();
    c_.strides = tensor.strides.data();
  }

  operator const rt_tensor*() const noexcept { return given_ ? &c_ : nullptr; }

 private:
  /// Out of line, so that the constructor is small enough to be inlined.
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_strides(const Tensor& tensor) {
    throw Error(ErrorKind::invalid_argument, "a tensor of rank " + std::to_string(tensor.rank()) + " has " +
                                                 std::to_string(tensor.strides.size()) +
                                                 " strides; it needs one for each dimension");
  }

  rt_tensor c_{};
  bool given_;
};

/// Converts to `const rt_launch*`.
class CLaunch {
 public:
  explicit CLaunch(const Launch& launch) noexcept : config_(to_c(launch.config)) {
    c_.struct_size = sizeof(c_);
    c_.max_sms = launch.max_sms;
    c_.stream = launch.stream;
    c_.config = &config_;
    c_.pdl = launch.pdl ? 1 : 0;
    c_.algorithm = static_cast<std::int32_t>(launch.algorithm);
  }
  CLaunch(const CLaunch&) = delete;
  CLaunch& operator=(const CLaunch&) = delete;

  operator const rt_launch*() const noexcept { return &c_; }

 private:
  rt_config config_{};
  rt_launch c_{};
};

/// Calls a C function whose last parameter receives text, and returns that text.
template <typename Function, typename... Arguments>
std::string text_from(Function function, Arguments... arguments) {
  char* text = nullptr;
  check(function(arguments..., &text));
  const std::unique_ptr<char, void (*)(char*)> owner(text, rt_free);
  return text;
}

/// For callbacks, which no exception may leave: null, or the text of what `body` threw.
template <typename Body>
const char* failure_of(const Body& body) noexcept {
  static thread_local std::array<char, 512> failure;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    failure[std::string_view(error.what()).copy(failure.data(), failure.size() - 1)] = '\0';
    return failure.data();
  } catch (...) {
    return "an exception of unknown type";
  }
}

/// C refuses an eps of 0, which there may be one that was forgotten. Here it is always meant.
inline float to_c_eps(float eps) { return eps == 0 ? -0.0F : eps; }

inline const char* or_null(const std::string& text) noexcept { return text.empty() ? nullptr : text.c_str(); }

}  // namespace rt::detail
