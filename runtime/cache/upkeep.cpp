#include "cache/upkeep.h"

#include "base/text.h"

namespace rtk {

Inventory tend(const DiskCache& cache, std::string_view action) {
  constexpr std::string_view actions[] = {"list", "verify", "prune", "clear"};
  index_of("cache action", action, actions);
  Inventory inventory;
  if (action == "prune") inventory.removed = cache.prune();
  for (const DiskCache::Item& item : cache.list()) {
    const std::optional<CacheEntry> entry =
        item.is_entry ? CacheEntry::read(cache.folder(), item.key_digits()) : std::nullopt;
    if (action == "clear" || (action == "prune" && item.is_entry && !entry)) {
      inventory.removed += cache.remove(item) ? 1 : 0;
    } else if (entry) {
      inventory.entries.push_back({item.file, entry->description, item.bytes});
    } else if (item.is_entry) {
      inventory.damaged.push_back(item.file);
    }
  }
  return inventory;
}

}  // namespace rtk
