// A folder of binaries for machines that have no compiler. docs/formats.md describes it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/entry.h"

namespace rtk {

class Bundle {
 public:
  /// Reads the index. A missing or damaged one is an error.
  explicit Bundle(std::string folder);

  /// Descriptions by key.
  static std::map<std::string, std::string> parse_index(std::string_view bytes, std::string_view name);

  /// Nothing if the index does not list the key. If it does, a missing or damaged file is an error.
  std::optional<std::string> find(const Hash& key) const;

  const std::string& folder() const { return folder_; }

  static std::string tuning_path(const std::string& folder) { return folder + "/tuning.json"; }
  static std::string manifest_path(const std::string& folder) { return folder + "/manifest.txt"; }

  /// Throws if the folder holds a bundle with any damage.
  static void check_intact(const std::string& folder);

  /// Makes a bundle, or adds to one. The index is written last, so a reader sees all the new entries or none.
  static void add(const std::string& folder, const std::vector<CacheEntry>& entries,
                  const std::vector<std::string>& problems);

 private:
  CacheEntry entry(const std::string& key_digits) const;

  std::string folder_;
  std::map<std::string, std::string> kernels_;
};

}  // namespace rtk
