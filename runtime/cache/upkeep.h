// Going through the whole disk cache, to read every entry and to remove some.
#pragma once

#include "cache/disk_cache.h"

namespace rtk {

/// What is left in a cache.
struct Inventory {
  struct Sound {
    std::string file;
    std::string kernel;
    i64 bytes;
  };

  std::vector<Sound> entries;
  std::vector<std::string> damaged;
  int removed = 0;
};

/// "list" and "verify" remove nothing. "prune" removes what is damaged, abandoned or over the cap, and "clear" all.
Inventory tend(const DiskCache& cache, std::string_view action);

}  // namespace rtk
