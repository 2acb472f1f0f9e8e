// A binary as the cache and bundles store it. docs/runtime.md gives the layout.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace rtk {

struct CacheEntry {
  static constexpr u32 format_version = 1;
  static constexpr i64 max_bytes = 64 << 20;
  static constexpr std::string_view suffix = ".rtk";

  Hash key;
  std::string description;  // For people: the kernel and its architecture.
  std::string binary;

  std::string encode() const;

  /// Nothing, unless every byte is as it was written.
  static std::optional<CacheEntry> decode(std::string_view bytes);

  /// Nothing if the file is missing, damaged or not the one that its name says.
  static std::optional<CacheEntry> read(const std::string& folder, std::string_view key_digits);

  static std::string path(const std::string& folder, std::string_view key_digits);

  /// Whether a file has the name of an entry.
  static bool is_file_name(std::string_view name);
};

}  // namespace rtk
