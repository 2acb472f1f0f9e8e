// Binaries on disk, shared by processes with no lock: an entry appears whole by a rename, and is checked when read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "cache/entry.h"

namespace rtk {

/// A view of the folder that the settings name. Failures are ErrorKind::io.
class DiskCache {
 public:
  struct Item {
    std::string file;
    i64 bytes = 0;
    i64 used_ns = 0;
    bool is_entry = false;  // Otherwise a temporary file of a writer that is at work, or was killed.

    std::string key_digits() const { return file.substr(0, 32); }
  };

  /// Unless the settings trust it, a folder that is shared with all users or with a group gives way to a private one
  /// inside it, and any other that another user owns is refused. It need not exist.
  explicit DiskCache(const Settings& settings);

  /// A hit counts as a use.
  std::optional<CacheEntry> find(const Hash& key) const;

  /// Then prunes, though only now and then if the folder has many files.
  void store(const CacheEntry& entry) const;

  /// Our own files and no others, least recently used first.
  std::vector<Item> list() const;

  /// Removes abandoned temporary files, and entries until the rest fit the cap. Returns how many files went.
  int prune() const;

  bool remove(const Item& item) const;

  /// For opening files. Show it to people through `display_path`.
  const std::string& folder() const { return folder_; }
  const std::string& tuning_file() const { return tuning_file_; }

 private:
  void check_trust() const;

  std::string folder_;
  std::string tuning_file_;
  i64 max_bytes_;
  bool trusted_;
};

}  // namespace rtk
