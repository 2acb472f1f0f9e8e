// Where machine code comes from: memory, then the bundle, then the disk cache, and last the compiler.
#pragma once

#include <atomic>
#include <string>

#include "base/once.h"
#include "base/settings.h"
#include "cache/bundle.h"
#include "core/backend.h"

namespace rtk {

/// All that a compiler is given.
struct TranslationUnit {
  TranslationUnit(const Instance& instance, const Target& target, Compiler& compiler);

  std::string description;
  Program source;
  const Target& target;
  Compiler& compiler;

  /// Of the source and the flags, which name the target. It leaves out the compiler's version, which takes the compiler
  /// to know.
  Hash key;
};

/// What a call does about a damaged file of the user's. Start-up code throws; a running server logs it and goes on.
enum class OnDamage : u8 { fail, warn };

/// Why this process first failed to use the present cache folder; empty if it never has.
std::string cache_problem();

class Binaries {
 public:
  /// The result lives as long as this object. Any number of threads may ask for a unit; one of them compiles it.
  const std::string& get(const TranslationUnit& unit, OnDamage on_damage);

  /// Warns if the bundle, though sound, lacks the unit: once for each manifest `line`, and once for all with none.
  void check_bundled(const TranslationUnit& unit, const std::string& line);

  u64 compiles() const { return compiles_; }
  u64 disk_hits() const { return disk_hits_; }

 private:
  std::optional<std::string> from_bundle(const TranslationUnit& unit, const std::string& folder, OnDamage on_damage);
  std::string from_cache_or_compiler(const TranslationUnit& unit, const Settings& settings);
  void warn_once(const std::string& subject, const std::string& message);

  OncePerKey<Hash, std::string> memory_;
  OncePerKey<std::string, Bundle> bundles_;
  OncePerKey<std::string, bool> warned_;
  std::atomic<u64> compiles_ = 0;
  std::atomic<u64> disk_hits_ = 0;
};

}  // namespace rtk
