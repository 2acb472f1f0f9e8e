// Kernel templates of your own, with the library's cache, manifests, bundles, freeze and tuner. See
// docs/custom-kernels.md.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rt/abi.h"
#include "rt/tensor_map.h"

namespace rt {

/// What a launch's geometry may depend on.
class Choice {
 public:
  explicit Choice(const rt_choice& c) noexcept : c_(c) {}

  /// A size, a constant or a field of the config by its name; for a type's name, the bytes of an element; for a tensor
  /// map's, the bytes of shared memory that its tile takes.
  std::int64_t operator[](std::string_view name) const {
    for (std::int32_t at = 0; at < c_.count; ++at) {
      if (name == c_.names[at]) return c_.values[at];
    }
    throw Error(ErrorKind::invalid_argument, "the template has nothing named '" + std::string(name) + "'");
  }

  /// How many tiles of the second cover the first: `choice.tiles("n", "block_n")`.
  std::int64_t tiles(std::string_view size, std::string_view side) const {
    return ((*this)[size] + (*this)[side] - 1) / ((*this)[side] > 0 ? (*this)[side] : 1);
  }

 private:
  const rt_choice& c_;
};

struct Geometry {
  std::int64_t blocks = 0;  ///< On the CPU: tasks.
  std::int64_t shared_bytes = 0;
};

struct TemplateSpec {
  std::string name{};        ///< Of the function template in the source. Its problems begin "user.<name>".
  std::string file{};        ///< What compile errors call the source.
  std::string gpu_source{};  ///< One of these two may be left out.
  std::string cpu_source{};
  std::vector<std::string> arguments{};  ///< Such as "x: in dtype[m, n]", "alpha: f32" or "unroll: const".
  std::vector<Config> space{};           ///< What the tuner tries. The first is the default.
  std::function<Geometry(const Choice&)> geometry{};
  bool replace = false;  ///< Takes the name from an earlier template, which is otherwise an error.
};

/// A tensor, a tensor map, a communicator's view or a number, which must outlive it.
class Argument {
 public:
  Argument(const Tensor& tensor) : tensor_(tensor) {}
  Argument(const TensorMap& map) : tensor_(map.tensor()), map_(map.c_options()) {}
  Argument(const rt_lamport_view& view) : type_(RT_LAMPORT_VIEW), view_(&view) {}
  Argument(float value) : type_(RT_F32), number_{.f32 = value} {}
  Argument(double value) : type_(RT_F64), number_{.f64 = value} {}

  template <std::integral Integer>
  Argument(Integer value)
      : type_(sizeof(value) == 8   ? RT_I64
              : sizeof(value) == 4 ? RT_I32
              : sizeof(value) == 2 ? RT_I16
                                   : RT_I8),
        number_{.i64 = static_cast<std::int64_t>(value)} {}

  rt_argument to_c() const noexcept {
    return {sizeof(rt_argument),
            type_,
            tensor_            ? nullptr
            : view_ != nullptr ? static_cast<const void*>(view_)
                               : &number_,
            tensor_ ? static_cast<const rt_tensor*>(*tensor_) : nullptr,
            map_ ? &*map_ : nullptr,
            nullptr};
  }

 private:
  std::optional<detail::CTensor> tensor_;
  std::optional<rt_tensor_map_options> map_;
  rt_dtype type_ = 0;
  const rt_lamport_view* view_ = nullptr;
  union {
    float f32;
    double f64;
    std::int64_t i64;  // Its first bytes are also the narrower integers.
  } number_{};
};

/// A handle. It launches its own source for the life of the process, even if another template takes the name.
class Template {
 public:
  struct Named {
    std::string_view name;
    Argument value;
  };

  explicit Template(const TemplateSpec& spec) {
    using Function = std::function<Geometry(const Choice&)>;
    const rt_geometry_function forward = [](void* user, const rt_choice* choice, rt_geometry* geometry) -> const char* {
      return detail::failure_of([&] {
        const Geometry made = (*static_cast<Function*>(user))(Choice(*choice));
        *geometry = {made.blocks, made.shared_bytes};
      });
    };
    if ((spec.gpu_source + spec.cpu_source).find('\0') != std::string::npos)
      throw Error(ErrorKind::invalid_argument, "a template's source has a zero byte; it should be UTF-8 text");
    std::string arguments;
    for (const std::string& argument : spec.arguments) arguments += argument + '\n';
    std::vector<rt_config> space;
    space.reserve(spec.space.size());
    for (const Config& config : spec.space) space.push_back(detail::to_c(config));
    auto geometry = std::make_unique<Function>(spec.geometry);
    const rt_template_spec c{sizeof(c),
                             static_cast<std::int32_t>(space.size()),
                             space.data(),
                             spec.name.c_str(),
                             spec.file.c_str(),
                             spec.gpu_source.c_str(),
                             spec.cpu_source.c_str(),
                             arguments.c_str(),
                             spec.geometry ? forward : nullptr,
                             geometry.get(),
                             spec.replace ? 1 : 0};
    detail::check(rt_template_register(&c, &handle_));
    geometry_ = geometry.release();
  }

  /// The arguments go in the order of their declarations. `Tensor{}` leaves an optional one out.
  void launch(std::initializer_list<Argument> arguments, const Launch& options = {}) const {
    std::array<rt_argument, RT_MAX_ARGUMENTS> c;  // NOLINT(*-member-init): a count beyond it is refused unread.
    for (std::size_t at = 0; at < arguments.size() && at < c.size(); ++at) c[at] = arguments.begin()[at].to_c();
    detail::check(
        rt_template_launch(handle_, c.data(), static_cast<std::int32_t>(arguments.size()), detail::CLaunch(options)));
  }

  /// Or they go by their names, in any order: `launch({{"x", x}, {"factor", 2.0F}})`.
  void launch(std::initializer_list<Named> arguments, const Launch& options = {}) const {
    const auto* const op = reinterpret_cast<const rt_op*>(handle_);
    auto description = detail::zeroed<rt_op_description>();
    detail::check(rt_op_describe(op, &description));
    std::array<rt_argument, RT_MAX_ARGUMENTS> c{};
    for (const auto& [name, value] : arguments) {
      std::int32_t at = 0;
      for (auto parameter = detail::zeroed<rt_parameter>(); at < description.parameter_count; ++at) {
        detail::check(rt_op_parameter(op, at, &parameter));
        if (name == parameter.name) break;
      }
      if (at == description.parameter_count || c[at].struct_size != 0) {
        throw Error(ErrorKind::invalid_argument,
                    std::string(description.name) + ": '" + std::string(name) +
                        (at == description.parameter_count ? "' is no argument's name" : "' is given twice"));
      }
      c[at] = value.to_c();
    }
    for (rt_argument& argument : c) argument.struct_size = sizeof(argument);
    detail::check(rt_template_launch(handle_, c.data(), description.parameter_count, detail::CLaunch(options)));
  }

 private:
  const rt_template* handle_ = nullptr;
  const void* geometry_ = nullptr;  // The library calls it for as long as the process lives.
};

}  // namespace rt
