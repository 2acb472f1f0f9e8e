#include "engine/tunings.h"

#include <algorithm>
#include <cstdlib>

#include "cache/bundle.h"
#include "cache/disk_cache.h"

namespace rtk {
namespace {

template <typename Agree>
bool sizes_agree(const Problem& a, const Problem& b, const Agree& agree) {
  for (int at = 0; const Field& field : a.op->fields) {
    if (field.kind == Field::Kind::size && !agree(a[at], b[at])) return false;
    ++at;
  }
  return true;
}

bool same_layout(const Problem& a, const Problem& b) {
  return a.layout.value_or(Layout::dense) == b.layout.value_or(Layout::dense);
}

}  // namespace

std::string tuning_path(const Settings& settings) {
  if (!settings.tuning_file.empty()) return settings.tuning_file;
  try {
    return DiskCache(settings).tuning_file();
  } catch (const Error&) {
    return {};
  }
}

std::vector<TuningRecord> load_tunings(OpTable ops) {
  const Settings now = settings();
  std::vector<TuningRecord> records;
  if (!now.bundle.empty()) records = read_tuning(Bundle::tuning_path(now.bundle), ops);
  for (TuningRecord& record : records) record.is_bundled = true;
  for (TuningRecord& record : read_tuning(tuning_path(now), ops)) records.push_back(std::move(record));
  return records;
}

bool is_for(const TuningRecord& record, const Target& target) {
  return record.problem.op != nullptr && record.arch == target.arch &&
         (target.model.empty() || record.model == target.model || lowercase(record.model) == lowercase(target.model)) &&
         (record.config == Config{} || record.problem.op->may_be_tuned_to(record.config, target));
}

std::vector<TuningRecord> tunings_for(const std::vector<TuningRecord>& records, const Op& op, const Variant& variant,
                                      const Target& target) {
  std::vector<TuningRecord> found;
  for (const TuningRecord& record : records) {
    if (record.problem.op == &op && is_for(record, target) && op.classify(record.problem, target) == variant)
      found.push_back(record);
  }
  return found;
}

bool is_present(Compiler& compiler) {
  try {
    compiler.version();
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return false;
  }
}

std::vector<TuningRecord> within_reach(std::vector<TuningRecord> records, Compiler& compiler) {
  if (!std::ranges::all_of(records, &TuningRecord::is_bundled) && !is_present(compiler))
    std::erase_if(records, [](const TuningRecord& record) { return !record.is_bundled; });
  return records;
}

bool same_options(const Problem& a, const Problem& b) {
  if (a.op != b.op) return false;
  for (int at = 0; at < std::ssize(a.op->fields); ++at) {
    if (a[at] != b[at] && is_call_option(*a.op, at)) return false;
  }
  return true;
}

bool same_buckets(const Problem& a, const Problem& b) {
  return same_layout(a, b) && sizes_agree(a, b, [](i64 one, i64 other) { return ceil_log2(one) == ceil_log2(other); });
}

i64 size_distance(const Problem& a, const Problem& b) {
  i64 distance = same_buckets(a, b) ? 0 : i64{1} << (same_layout(a, b) ? 40 : 41);
  sizes_agree(a, b, [&](i64 one, i64 other) {
    distance += std::abs(log_of(one) - log_of(other));
    return true;
  });
  return distance;
}

}  // namespace rtk
