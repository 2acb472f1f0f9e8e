#include "cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/files.h"
#include "base/text.h"
#include "cache/private_folder.h"

namespace rtk {
namespace {

constexpr std::chrono::nanoseconds abandoned_after = std::chrono::minutes(10);

/// Listing so many files takes 2 ms, which is nothing beside a compile.
constexpr std::size_t few_files = 1000;

/// A larger cache is pruned this many times, on average, while as many bytes are written as it may hold.
constexpr i64 prunes_per_fill = 32;

[[noreturn]] void distrust(const std::string& folder, std::string_view why) {
  fail(ErrorKind::io, "the cache folder ", display_path(folder), ' ', why,
       "; it holds code that would be run, so make it private, or set RTK_CACHE_TRUST=1");
}

}  // namespace

DiskCache::DiskCache(const Settings& settings)
    : folder_(settings.cache_dir), max_bytes_(settings.cache_max_mb << 20), trusted_(settings.cache_trust) {
  if (folder_.empty()) fail(ErrorKind::io, "there is no cache folder: set RTK_CACHE_DIR or HOME");
  tuning_file_ = folder_ + "/tuning.json";
  struct stat status{};
  if (trusted_ || stat(folder_.c_str(), &status) != 0) return;
  const bool is_open_to_all = (status.st_mode & S_IWOTH) != 0;
  const bool is_of_group = (status.st_mode & S_IWGRP) != 0 && status.st_uid != geteuid() &&
                           faccessat(AT_FDCWD, folder_.c_str(), W_OK, AT_EACCESS) == 0;
  if (is_open_to_all || is_of_group) {
    try {
      folder_ = open_private_folder(folder_);
    } catch (const Error& error) {
      distrust(folder_,
               cat("can be written by other users, and has no private folder for this one (", error.what(), ')'));
    }
    // Records that are already in a folder which root has given to the group stay in force.
    if (is_open_to_all || status.st_uid != 0 || !exists(tuning_file_)) tuning_file_ = folder_ + "/tuning.json";
  }
  check_trust();
}

void DiskCache::check_trust() const {
  struct stat status{};
  if (trusted_ || stat(folder_.c_str(), &status) != 0) return;
  if (status.st_uid != geteuid() && status.st_uid != 0) distrust(folder_, "belongs to another user");
  if ((status.st_mode & S_IWOTH) != 0) distrust(folder_, "can be written by any user");
}

std::optional<CacheEntry> DiskCache::find(const Hash& key) const {
  std::optional<CacheEntry> entry = CacheEntry::read(folder_, key.hex());
  if (entry) {
    check_trust();  // The folder may have appeared since the last look.
    utimensat(AT_FDCWD, CacheEntry::path(folder_, key.hex()).c_str(), nullptr, 0);
  }
  return entry;
}

void DiskCache::store(const CacheEntry& entry) const {
  const Readers readers = trusted_ ? Readers::shared : Readers::owner;
  const std::string path = CacheEntry::path(folder_, entry.key.hex());
  const std::string bytes = entry.encode();
  check_fits(path, bytes, CacheEntry::max_bytes);
  make_folders(folder_, readers);
  check_trust();  // Another user may have made it first.
  write_atomically(path, bytes, readers);
  // The key is as good as a random number, and processes that draw lots need not agree on a count.
  const bool is_drawn = static_cast<i64>(entry.key.low % max_bytes_) < prunes_per_fill * std::ssize(bytes);
  if (!is_drawn && list_files(folder_, few_files).size() == few_files) return;
  remove_abandoned(folder_, CacheEntry::is_file_name);
  prune();
}

std::vector<DiskCache::Item> DiskCache::list() const {
  std::vector<Item> items;
  for (const FileInfo& file : list_files(folder_)) {
    const bool is_entry = CacheEntry::is_file_name(file.name);
    if (is_entry || CacheEntry::is_file_name(target_of_temporary(file.name))) {
      items.push_back({file.name, file.bytes, file.modified_ns, is_entry});
    }
  }
  std::ranges::sort(items, {}, &Item::used_ns);
  return items;
}

int DiskCache::prune() const {
  const std::vector<Item> items = list();
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  i64 total = 0;
  for (const Item& item : items) total += item.is_entry ? item.bytes : 0;
  int removed = 0;
  for (const Item& item : items) {
    if (item.is_entry ? total <= max_bytes_ : item.used_ns > (now - abandoned_after).count()) continue;
    removed += remove(item) ? 1 : 0;
    total -= item.is_entry ? item.bytes : 0;
  }
  return removed;
}

bool DiskCache::remove(const Item& item) const {
  const std::string path = cat(folder_, '/', item.file);
  if (unlink(path.c_str()) == 0) return true;
  if (errno != ENOENT) fail_on_file("remove", path);
  return false;  // Another process got there first.
}

}  // namespace rtk
