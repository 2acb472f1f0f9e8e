#include "cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/files.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr std::chrono::nanoseconds abandoned_after = std::chrono::minutes(10);

/// Removes `count` hexadecimal digits and then `suffix` from the front of a name, if it has them.
bool take(std::string_view& name, std::size_t count, std::string_view suffix) {
  if (name.find_first_not_of("0123456789abcdef") != count || !name.substr(count).starts_with(suffix)) return false;
  name.remove_prefix(count + suffix.size());
  return true;
}

std::string_view why_untrusted(const std::string& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return {};
  if (status.st_uid != geteuid() && status.st_uid != 0) return "belongs to another user";
  return (status.st_mode & S_IWOTH) != 0 ? "can be written by any user" : "";
}

}  // namespace

DiskCache::DiskCache(const Settings& settings)
    : folder_(settings.cache_dir), max_bytes_(settings.cache_max_mb << 20), trusted_(settings.cache_trust) {
  if (folder_.empty()) fail(ErrorKind::io, "there is no cache folder: set RTK_CACHE_DIR or HOME");
  check_trust();
}

void DiskCache::check_trust() const {
  if (const std::string_view why = trusted_ ? "" : why_untrusted(folder_); !why.empty()) {
    fail(ErrorKind::io, "the cache folder ", folder_, ' ', why,
         ", and holds code that would be run; make it private, or set RTK_CACHE_TRUST=1");
  }
}

bool DiskCache::is_usable(const Settings& settings) {
  return !settings.cache_dir.empty() && (settings.cache_trust || why_untrusted(settings.cache_dir).empty());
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
  make_folders(folder_, readers);
  replace_file(CacheEntry::path(folder_, entry.key.hex()), entry.encode(), readers);
  prune();
}

std::vector<DiskCache::Item> DiskCache::list() const {
  std::vector<Item> items;
  for (const FileInfo& file : list_files(folder_)) {
    std::string_view rest = file.name;
    if (!take(rest, 32, CacheEntry::suffix)) continue;
    const bool is_entry = rest.empty();
    if (is_entry || (take(rest, 0, ".") && take(rest, 16, temporary_suffix) && rest.empty())) {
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
