#include "engine/audit.h"

#include <set>

#include "base/files.h"
#include "core/manifest.h"
#include "engine/coverage.h"
#include "engine/warm_up.h"

namespace rtk {
namespace {

/// A kernel's description ends with its architecture. One that no GPU backend owns is a processor's.
std::vector<std::string> targets_in(const Bundle& bundle, const Engine& engine) {
  std::set<std::string> names;
  for (const auto& [key, description] : bundle.kernels()) {
    const std::string arch(split(description, ' ').back());
    const auto owns = [&](const auto& backend) { return backend->owns(arch); };
    names.insert(std::ranges::any_of(engine.backends(), owns) ? arch : "cpu");
  }
  return {names.begin(), names.end()};
}

void find_gaps(const Bundle& bundle, CompileTarget compile_target, const std::vector<TuningRecord>& tunings,
               Audit& audit) {
  Target& target = compile_target.target;
  target.model.clear();  // A bundle serves every GPU of the architecture.
  std::vector<Request> unseen = requests_of(audit.lines, target, tunings);
  std::ranges::copy(sized_requests_of(audit.lines, target, tunings), std::back_inserter(unseen));
  for (const Problem& line : audit.lines) {
    for (const auto list : {requests_of, sized_requests_of}) {
      for (const Request& request : list({line}, target, tunings)) {
        if (std::erase(unseen, request) == 0) continue;
        const TranslationUnit unit(instantiate(request, target), target, *compile_target.compiler);
        if (!bundle.has(unit.key)) audit.missing.push_back({line, unit.description});
      }
    }
  }
}

}  // namespace

Audit audit_bundle(Engine& engine, const std::string& folder, const std::optional<std::vector<Problem>>& lines,
                   const std::vector<std::string>& targets) {
  const Bundle bundle(folder);
  Audit audit;
  for (const auto& [key, description] : bundle.kernels()) {
    const std::string path = CacheEntry::path(folder, key), file = path.substr(path.rfind('/') + 1);
    if (CacheEntry::read(folder, key)) {
      audit.inventory.entries.push_back({file, description, size_of_file(path)});
    } else {
      audit.inventory.damaged.push_back(file);
    }
  }
  const std::string manifest = Bundle::manifest_path(folder);
  audit.lines =
      lines ? *lines
            : parse_manifest(read_file(manifest, max_manifest_bytes), manifest, engine.ops(), false, &audit.unchecked);
  audit.targets = targets.empty() ? targets_in(bundle, engine) : targets;
  const std::vector<TuningRecord> tunings = read_tuning(Bundle::tuning_path(folder), engine.ops());
  audit.tuning_records = tunings.size();
  for (const std::string& name : audit.targets) find_gaps(bundle, {engine, name}, tunings, audit);
  return audit;
}

}  // namespace rtk
