#include "base/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "base/text.h"

namespace rtk {
namespace {

/// Of one control group, in either version of their files. Version 1 says -1 for no quota, and version 2 "max".
i64 cores_paid_for(const std::string& folder) {
  i64 quota = 0, period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

}  // namespace

int usable_cores(const std::string& root) {
  cpu_set_t allowed;
  i64 cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> parts = split(line, ':');  // A number, the controllers and a path.
    if (parts.size() != 3 || (!parts[1].empty() && std::ranges::count(split(parts[1], ','), "cpu") == 0)) continue;
    // Every group above this one limits it too. A container may see its own group at the top, under the host's path.
    for (std::string_view path = parts[2];; path = path.substr(0, path.rfind('/'))) {
      cores = std::min(cores, cores_paid_for(cat(root, "/sys/fs/cgroup/", parts[1], path)));
      if (path.find('/') == std::string_view::npos) break;
    }
  }
  return static_cast<int>(cores);
}

}  // namespace rtk
