// The templates that the build embeds, and the source text that is made from them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/text.h"

namespace rtk {

struct SourceFile {
  std::string_view path;  // Under templates/.
  std::string_view text;
};

/// Defined in a file that cmake/embed.cmake generates.
std::span<const SourceFile> embedded_templates();

/// All that a compiler sees. The headers reach it from memory, unchanged, and it does the preprocessing.
struct Program {
  std::string text;
  std::vector<SourceFile> headers;

  /// It covers every header, and no path of the machine.
  Hash hash() const;
};

/// Gives `text` each template, and each of `more`, whose path stands between quotes in it or in a header that it has.
/// That may be a header too many, such as one named in a comment, which only costs a compile when that header changes.
Program gather(std::string text, std::span<const SourceFile> more = {});

/// Writes the few lines that instantiate a template. Its parameters arrive as one named struct:
///
///     #include "transpose/aligned.cuh"
///     namespace rt::builtin {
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

  /// One more header, and a struct with the members that this one does not set.
  void include(std::string_view header) { includes_ += cat("#include \"", header, "\"\n"); }
  Spec& base(std::string_view name) {
    base_ = cat(" : ", name);
    return *this;
  }

  std::string instantiate(std::string_view header, std::string_view kernel, std::string_view entry_point) const {
    return cat("#include \"", header, "\"\n", includes_, "namespace rt::builtin {\n", definition(kernel, entry_point),
               "}\n");
  }

  /// The struct and the entry point, for a namespace of the caller's choice.
  std::string definition(std::string_view kernel, std::string_view entry_point) const {
    return cat("struct Spec", base_, " {\n", members_, "};\nRT_KERNEL(", entry_point, ", ", kernel, "<Spec>)\n");
  }

  /// A struct within this one. One with a base is a whole kernel's, so within it `Spec` means that struct.
  Spec& nest(std::string_view name, const Spec& inner) {
    includes_ += inner.includes_;
    std::string indented = inner.base_.empty() ? "" : cat("    using Spec = ", name, ";\n");
    for (const std::string_view line : split(inner.members_, '\n'))
      indented += line.empty() ? "" : cat("  ", line, '\n');
    return member("struct ", name, inner.base_, " {\n", indented, "  }");
  }

  /// Six hexadecimal digits that tell this Spec from others, for the end of an entry point's name.
  std::string fingerprint() const { return hash_bytes(members_).hex().substr(0, 6); }

  template <typename... Parts>
  Spec& member(const Parts&... parts) {
    members_ += cat("  ", parts..., ";\n");
    return *this;
  }

 private:
  std::string includes_;
  std::string base_;
  std::string members_;
};

}  // namespace rtk
