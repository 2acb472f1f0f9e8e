#include "cache/binaries.h"

#include "base/exit_gate.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "cache/disk_cache.h"
#include "core/source.h"

namespace rtk {

namespace {

/// It is the process's, as the folder is.
Once<std::string>& problem_with(const std::string& cache_dir) {
  static auto& problems = *new OncePerKey<std::string, std::string>;
  return problems.slot(cache_dir);
}

/// The upgrade of docs/serving.md, spelt out for this bundle.
std::string how_to_upgrade(const std::string& bundle, const Target& target) {
  return cat("If an older version made the bundle, upgrade it where there is a compiler: rtk precompile ",
             Bundle::manifest_path(bundle), " --target ", target.is_gpu() ? target.arch : "cpu", " --out ", bundle,
             " (for a template of your own, call rt::precompile with the same from the program that registers it)");
}

}  // namespace

std::string cache_problem() {
  const std::string* const problem = problem_with(settings().cache_dir).peek();
  return problem != nullptr ? *problem : "";
}

TranslationUnit::TranslationUnit(const Instance& instance, const Target& target, Compiler& compiler)
    : description(cat(instance.name, ' ', target.arch)),
      source(gather(instance.source, {&instance.header, instance.header.path.empty() ? 0U : 1U})),
      target(target),
      compiler(compiler),
      key(hash_parts({cat(CacheEntry::format_version), source.hash().hex(), join(compiler.flags(target), "\n")})) {}

const std::string& Binaries::get(const TranslationUnit& unit, OnDamage on_damage) {
  return memory_.get(unit.key, [&] {
    const Settings now = settings();
    if (now.bundle.empty()) return from_cache_or_compiler(unit, now);
    if (std::optional<std::string> binary = from_bundle(unit, now.bundle, on_damage)) return std::move(*binary);
    try {
      return from_cache_or_compiler(unit, now);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      fail(error.kind(), "the bundle ", now.bundle, " has no sound copy of ", unit.description,
           " for this version of the library, and it cannot be compiled: ", error.what(), ". ",
           how_to_upgrade(now.bundle, unit.target));
    }
  });
}

void Binaries::check_bundled(const TranslationUnit& unit, const std::string& line) {
  const std::string folder = settings().bundle;
  const Bundle* const bundle = bundles_.slot(folder).peek();
  if (bundle == nullptr || bundle->has(unit.key)) return;
  warn_once(
      cat(folder, '\n', line),
      cat("the bundle ", folder, " lacks ", unit.description, ", which had to come from the compiler or its cache. ",
          how_to_upgrade(folder, unit.target), line.empty() ? "" : ". Its manifest needs this line: ", line));
}

std::optional<std::string> Binaries::from_bundle(const TranslationUnit& unit, const std::string& folder,
                                                 OnDamage on_damage) {
  try {
    std::optional<std::string> binary = bundles_.get(folder, [&] { return Bundle(folder); }).find(unit.key);
    if (binary) ++disk_hits_;
    return binary;
  } catch (const Error& error) {
    if (on_damage == OnDamage::fail) throw;
    warn_once(folder, error.what());
    return std::nullopt;
  }
}

std::string Binaries::from_cache_or_compiler(const TranslationUnit& unit, const Settings& settings) {
  const auto with_disk = [&](const auto& use) {
    try {
      use(DiskCache(settings));
    } catch (const Error& error) {
      problem_with(settings.cache_dir).get([&] { return std::make_unique<std::string>(error.what()); });
      warn_once(settings.cache_dir, cat(error.what(), "; kernels are kept in memory only"));
    }
  };

  const Hash key = hash_parts({unit.key.hex(), unit.compiler.version()});
  std::optional<CacheEntry> entry;
  with_disk([&](const DiskCache& disk) { entry = disk.find(key); });
  if (entry) {
    ++disk_hits_;
    log(LogLevel::debug, "read ", unit.description, " from the cache");
    return std::move(entry->binary);
  }

  before_compiling();
  const TraceRange range("compile " + unit.description);
  const Stopwatch stopwatch;
  CacheEntry fresh{key, unit.description, unit.compiler.compile(unit.source, unit.target)};
  ++compiles_;
  log(LogLevel::info, "compiled ", unit.description, " in ", static_cast<int>(stopwatch.milliseconds()), " ms");
  with_disk([&](const DiskCache& disk) { disk.store(fresh); });
  return std::move(fresh.binary);
}

void Binaries::warn_once(const std::string& subject, const std::string& message) {
  warned_.get(subject, [&] {
    log(LogLevel::warn, message);
    return true;
  });
}

}  // namespace rtk
