// What `rtk` prints, as JSON text. docs/runtime.md lists the fields.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rt/abi.h"
#include "rt/problem.h"

namespace rt::report {

/// Backends, devices, ops and the cache folder.
inline std::string info() { return detail::text_from(rt_report_info); }

/// Runs a problem on random data, compares the result with the op's reference, and times it beside a copy.
inline std::string run(const Problem& problem, Device device) {
  return detail::text_from(rt_report_run, problem.text().c_str(), detail::to_c(device), 1);
}

/// The same without the comparison, which is the slow part.
inline std::string bench(const Problem& problem, Device device) {
  return detail::text_from(rt_report_run, problem.text().c_str(), detail::to_c(device), 0);
}

/// The kernel that a problem gets on a device ("cuda:0") or an architecture ("sm_90a").
inline std::string explain(const Problem& problem, const std::string& target) {
  return detail::text_from(rt_report_explain, problem.text().c_str(), target.c_str());
}

/// What a bundle holds, and what it lacks for these lines and targets. If they are left out, they are the bundle's own.
inline std::string bundle(const std::string& folder, const std::optional<std::vector<Problem>>& lines = {},
                          const std::vector<std::string>& targets = {}) {
  const std::string text = lines ? detail::to_lines(*lines) : "";
  return detail::text_from(rt_report_bundle, folder.c_str(), lines ? text.c_str() : nullptr,
                           detail::or_null(detail::with_commas(targets)));
}

/// Looks after the disk cache. `action` is "list", "verify", "prune" or "clear".
inline std::string cache(const std::string& action) { return detail::text_from(rt_report_cache, action.c_str()); }

}  // namespace rt::report
