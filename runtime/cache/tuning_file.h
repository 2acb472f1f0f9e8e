// The tuner's results on disk. docs/runtime.md describes the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace rtk {

struct TuningRecord {
  std::string problem_text;  // Canonical, if the op is known.
  Problem problem;           // Its op is null if the record is kept and not used.
  int revision = 0;
  std::string model;
  std::string arch;
  std::string config_text;
  Config config;
  double default_us = 0;
  double best_us = 0;
  std::string library{};  // The version that wrote it, if one did.
  bool is_bundled = false;
};

std::vector<TuningRecord> parse_tuning(std::string_view bytes, std::string_view name, OpTable ops);

/// A file that does not exist, or is empty, has no records.
std::vector<TuningRecord> read_tuning(const std::string& path, OpTable ops);

/// Adds records, each in place of one for the same problem and GPU. Processes take turns, so none loses another's. A
/// file that does not parse is left as it is, and the error says why.
void merge_tuning(const std::string& path, const std::vector<TuningRecord>& records, OpTable ops);

/// What `merge_tuning` would write, for a caller that holds the file's lock. Throws if it could not be read back.
std::string merged_tuning(const std::string& path, const std::vector<TuningRecord>& records, OpTable ops);

}  // namespace rtk
