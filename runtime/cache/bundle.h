// A folder of binaries for machines that have no compiler. docs/runtime.md describes it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/entry.h"
#include "cache/tuning_file.h"

namespace rtk {

class Bundle {
 public:
  struct Additions {
    std::vector<Problem> problems;
    std::vector<CacheEntry> entries{};
    std::vector<TuningRecord> tunings{};
  };

  /// Reads the index. A missing or damaged one is an error.
  explicit Bundle(std::string folder);

  /// Descriptions by key.
  static std::map<std::string, std::string> parse_index(std::string_view bytes, std::string_view name);

  bool has(const Hash& key) const { return kernels_.contains(key.hex()); }

  /// Nothing if the index does not list the key. If it does, a missing or damaged file is an error.
  std::optional<std::string> find(const Hash& key) const;

  /// Descriptions by key.
  const std::map<std::string, std::string>& kernels() const { return kernels_; }

  const std::string& folder() const { return folder_; }

  static std::string tuning_path(const std::string& folder) { return folder + "/tuning.json"; }
  static std::string manifest_path(const std::string& folder) { return folder + "/manifest.txt"; }

  /// Throws if the folder holds a bundle with any damage.
  static void check_intact(const std::string& folder);

  /// Throws if the manifest could not be read back with these problems added.
  static void check_room(const std::string& folder, const std::vector<Problem>& problems, OpTable ops);

  /// Makes a bundle, or adds to one. No file changes if any would pass its limit. The index is written after the
  /// entries, so a reader sees all the new ones or none, and the tuning records after their kernels.
  static void add(const std::string& folder, const Additions& additions, OpTable ops);

 private:
  CacheEntry entry(const std::string& key_digits) const;

  std::string folder_;
  std::map<std::string, std::string> kernels_;
};

}  // namespace rtk
