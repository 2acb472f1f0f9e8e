// The tuning records in force, and how a problem finds its own among them.
#pragma once

#include <string>
#include <vector>

#include "base/settings.h"
#include "cache/tuning_file.h"
#include "core/backend.h"
#include "core/op.h"

namespace rtk {

/// RTK_TUNING_FILE, or else the one in a cache folder that is trusted; empty if there is neither.
std::string tuning_path(const Settings& settings);

/// The bundle's records, then the tuning file's. A damaged file is an error.
std::vector<TuningRecord> load_tunings(OpTable ops);

/// Whether the record is usable, and was made on this GPU. A target that is no GPU stands for every GPU of its
/// architecture.
bool is_for(const TuningRecord& record, const Target& target);

/// Those for one variant on one target.
std::vector<TuningRecord> tunings_for(const std::vector<TuningRecord>& records, const Op& op, const Variant& variant,
                                      const Target& target);

/// Opens the compiler, if this machine has it.
bool is_present(Compiler& compiler);

/// With no compiler, only a bundle's records have kernels.
std::vector<TuningRecord> within_reach(std::vector<TuningRecord> records, Compiler& compiler);

/// Whether a record and a call must agree in this field.
inline bool is_call_option(const Op& op, int field) {
  return op.fields[field].kind != Field::Kind::size && op.shows_in_call(field);
}

bool same_options(const Problem& a, const Problem& b);

/// The layouts are the same, and the sizes round up to the same powers of two.
bool same_buckets(const Problem& a, const Problem& b);

/// The bits of a float are close to its logarithm.
inline int log_of(i64 size) { return std::bit_cast<int>(static_cast<float>(size)); }

/// The ratios of the sizes, as a sum of logarithms. The same buckets count for more, and then the same layout.
i64 size_distance(const Problem& a, const Problem& b);

/// Of the items whose `problem` has the same options, the nearest in size, and the later of equals. Null if none has.
/// This is the definition, and looks at every item. A call gets the same answer from a TuningIndex.
template <typename Item>
const Item* nearest(const std::vector<Item>& items, const Problem& problem) {
  const Item* best = nullptr;
  i64 least = INT64_MAX;
  for (const Item& item : items) {
    if (!same_options(item.problem, problem)) continue;
    if (const i64 distance = size_distance(item.problem, problem); distance <= least) {
      least = distance;
      best = &item;
    }
  }
  return best;
}

}  // namespace rtk
