#include "cache/binaries.h"

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "cache/disk_cache.h"
#include "core/source.h"

namespace rtk {

Unit::Unit(const Instance& instance, const Target& target, Compiler& compiler)
    : description(cat(instance.name, ' ', target.arch)),
      source(gather(instance.source, {&instance.header, instance.header.path.empty() ? 0U : 1U})),
      target(target),
      compiler(compiler),
      key(hash_parts({cat(CacheEntry::format_version), source.hash().hex(), join(compiler.flags(target), "\n")})) {}

const std::string& Binaries::get(const Unit& unit, OnDamage on_damage) {
  return memory_.get(unit.key, [&] {
    const Settings now = settings();
    if (now.bundle.empty()) return from_cache_or_compiler(unit, now);
    if (std::optional<std::string> binary = from_bundle(unit, now.bundle, on_damage)) return std::move(*binary);
    try {
      return from_cache_or_compiler(unit, now);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unavailable) throw;
      fail(error.kind(), "the bundle ", now.bundle, " has no sound copy of ", unit.description,
           " for this version of the library, and it cannot be compiled: ", error.what());
    }
  });
}

std::optional<std::string> Binaries::from_bundle(const Unit& unit, const std::string& folder, OnDamage on_damage) {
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

std::string Binaries::from_cache_or_compiler(const Unit& unit, const Settings& settings) {
  const auto with_disk = [&](const auto& use) {
    try {
      use(DiskCache(settings));
    } catch (const Error& error) {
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
