// Recipes: any combination of the row kernels' stages, from one line of text, in one launch. See docs/recipes.md.
#pragma once

#include <array>
#include <initializer_list>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "rt/abi.h"

namespace rt {

/// A handle, which is cheap to copy and stays valid for the life of the process.
///
///     const rt::Recipe step("add_residual | rms_norm eps=1e-5 | quantize group=128");
///     step({{"x", x}, {"residual", r}, {"residual_out", r}, {"weight", w}, {"q", q}, {"scales", s}}, {.stream =
///     stream});
class Recipe {
 public:
  /// `pre` and `post` may each be named twice, for two vectors.
  struct Named {
    std::string_view name;
    const Tensor& tensor;
  };

  /// Checks all that does not depend on the tensors.
  explicit Recipe(const std::string& text) {
    if (text.find('\0') != std::string::npos)
      throw Error(ErrorKind::invalid_argument, "the recipe has a zero byte; it should be text");
    detail::check(rt_op_from_recipe(text.c_str(), &handle_));
    description_.struct_size = sizeof(description_);
    detail::check(rt_op_describe(handle_, &description_));
    for (std::int32_t at = 0; at < description_.parameter_count; ++at) {
      rt_parameter parameter{};
      parameter.struct_size = sizeof(parameter);
      detail::check(rt_op_parameter(handle_, at, &parameter));
      names_.at(at) = parameter.name;
      takes_two_.at(at) = parameter.kind == RT_PARAMETER_VECTORS;
    }
  }

  /// In its canonical spelling. With sizes and types after it, it is a line of a manifest.
  std::string_view text() const { return description_.text; }

  /// The names of its tensors, whether it needs them or not.
  std::vector<std::string_view> tensors() const {
    return {names_.begin(), names_.begin() + description_.parameter_count};
  }

  /// Once its kernel is loaded, this allocates nothing.
  void operator()(std::initializer_list<Named> tensors, const Launch& options = {}) const {
    std::array<rt_argument, most_tensors> arguments;  // NOLINT(*-member-init): those that are read are set here.
    for (std::int32_t at = 0; at < description_.parameter_count; ++at)
      arguments[at] = {sizeof(rt_argument), 0, nullptr, nullptr, nullptr, nullptr};
    Converted converted;
    for (const auto& [name, tensor] : tensors) {
      const std::int32_t at = position_of(name);
      rt_argument& argument = arguments[at];
      const rt_tensor*& place = argument.tensor != nullptr && takes_two_[at] ? argument.second_tensor : argument.tensor;
      if (place != nullptr) refuse(std::string(name) + " is given too often");
      if (tensor.given()) place = converted.add(tensor);
    }
    detail::check(rt_op_call(handle_, arguments.data(), description_.parameter_count, detail::CLaunch(options)));
  }

 private:
  static constexpr std::size_t most_tensors = 64;

  /// Room for the tensors of a call, which is not cleared first.
  class Converted {
   public:
    Converted() {}  // NOLINT(*-member-init, *-use-equals-default)
    const rt_tensor* add(const Tensor& tensor) { return *new (&tensors_[count_++]) detail::CTensor(tensor); }

   private:
    std::size_t count_ = 0;
    union {
      detail::CTensor tensors_[2 * most_tensors];
    };
  };

  std::int32_t position_of(std::string_view name) const {
    for (std::int32_t at = 0; at < description_.parameter_count; ++at) {
      if (names_[at] == name) return at;
    }
    std::string known;
    for (const std::string_view own : tensors()) known += (known.empty() ? "" : ", ") + std::string(own);
    refuse("unknown tensor '" + std::string(name) + "' (one of: " + known + ")");
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw Error(ErrorKind::invalid_argument, std::string(description_.name) + ": " + why);
  }

  const rt_op* handle_ = nullptr;
  rt_op_description description_{};
  std::array<std::string_view, most_tensors> names_{};
  std::array<bool, most_tensors> takes_two_{};
};

}  // namespace rt
