// The templates that the build embeds, and the source text that is made from them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/text.h"

namespace rtk {

struct SourceFile {
  std::string_view path;  // Under templates/.
  std::string_view text;
};

/// Defined in a file that cmake/embed.cmake generates.
std::span<const SourceFile> embedded_templates();

/// Replaces each `#include "path"` of one of `files` by its text, once, with #line directives so that errors name the
/// real file. The result is all that the compiler sees, so its hash covers every header and no path of the machine.
std::string flatten(const SourceFile& main, std::span<const SourceFile> files = embedded_templates());

/// Writes the few lines that instantiate a template. Its parameters arrive as one named struct:
///
///     #include "transpose/aligned.cuh"
///     namespace rt::device {
///     struct Spec {
///       using T = bf16;
///       static constexpr int block_m = 64;
///     };
///     RT_KERNEL(transpose_add_bf16_aligned_64x128, AlignedTranspose<Spec>)
///     }
class Spec {
 public:
  Spec& type(std::string_view name, std::string_view value) { return member("using ", name, " = ", value); }
  Spec& type(std::string_view name, DType value) { return type(name, value == DType{} ? "None" : cat(value)); }
  Spec& constant(std::string_view name, i64 value) { return member("static constexpr int ", name, " = ", value); }
  Spec& flag(std::string_view name, bool value) {
    return member("static constexpr bool ", name, value ? " = true" : " = false");
  }

  /// `glue` goes between the header and the struct.
  std::string instantiate(std::string_view header, std::string_view kernel, std::string_view entry_point,
                          std::string_view glue = {}) const {
    return cat("#include \"", header, "\"\nnamespace rt::device {\n", glue, "struct Spec {\n", members_,
               "};\nRT_KERNEL(", entry_point, ", ", kernel, "<Spec>)\n}\n");
  }

  template <typename... Parts>
  Spec& member(const Parts&... parts) {
    members_ += cat("  ", parts..., ";\n");
    return *this;
  }

 private:
  std::string members_;
};

}  // namespace rtk
