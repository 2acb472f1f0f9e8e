#include "engine/tunings.h"

#include <algorithm>
#include <cstdlib>

#include "cache/bundle.h"
#include "cache/disk_cache.h"

namespace rtk {
namespace {

template <typename Agree>
bool fields_agree(const Problem& a, const Problem& b, bool sizes, const Agree& agree) {
  for (int at = 0; const Field& field : a.op->fields) {
    if ((field.kind == Field::Kind::size) == sizes && !agree(a[at], b[at])) return false;
    ++at;
  }
  return true;
}

bool same_layout(const Problem& a, const Problem& b) {
  return a.layout.value_or(Layout::dense) == b.layout.value_or(Layout::dense);
}

/// The bits of a float are close to its logarithm.
i64 log_of(i64 size) { return std::bit_cast<u32>(static_cast<float>(size)); }

}  // namespace

std::string tuning_path(const Settings& settings) {
  if (!settings.tuning_file.empty()) return settings.tuning_file;
  return DiskCache::is_usable(settings) ? settings.cache_dir + "/tuning.json" : "";
}

std::vector<TuningRecord> load_tunings(OpTable ops) {
  const Settings now = settings();
  std::vector<TuningRecord> records;
  if (!now.bundle.empty()) records = read_tuning(Bundle::tuning_path(now.bundle), ops);
  for (TuningRecord& record : records) record.is_bundled = true;
  for (TuningRecord& record : read_tuning(tuning_path(now), ops)) records.push_back(std::move(record));
  return records;
}

std::vector<TuningRecord> tunings_for(const std::vector<TuningRecord>& records, const Op& op, const Variant& variant,
                                      const Target& target) {
  std::vector<TuningRecord> found;
  for (const TuningRecord& record : records) {
    if (record.problem.op != &op || record.arch != target.arch) continue;
    if (!target.model.empty() && lowercase(record.model) != lowercase(target.model)) continue;
    if (op.classify(record.problem, target) == variant) found.push_back(record);
  }
  return found;
}

std::vector<TuningRecord> within_reach(std::vector<TuningRecord> records, Compiler& compiler) {
  try {
    if (!std::ranges::all_of(records, &TuningRecord::is_bundled)) compiler.version();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    std::erase_if(records, [](const TuningRecord& record) { return !record.is_bundled; });
  }
  return records;
}

bool same_options(const Problem& a, const Problem& b) {
  return a.op == b.op && fields_agree(a, b, false, std::equal_to());
}

bool same_buckets(const Problem& a, const Problem& b) {
  return same_layout(a, b) &&
         fields_agree(a, b, true, [](i64 one, i64 other) { return ceil_log2(one) == ceil_log2(other); });
}

i64 size_distance(const Problem& a, const Problem& b) {
  i64 distance = same_buckets(a, b) ? 0 : i64{1} << (same_layout(a, b) ? 40 : 41);
  fields_agree(a, b, true, [&](i64 one, i64 other) {
    distance += std::abs(log_of(one) - log_of(other));
    return true;
  });
  return distance;
}

}  // namespace rtk
