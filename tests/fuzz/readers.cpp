// Every reader of a file that people or disks can damage. Each must refuse an input, or write back what it reads again.
#include <cstdio>
#include <cstdlib>

#include "api/process.h"
#include "base/hash.h"
#include "cache/bundle.h"
#include "cache/tuning_file.h"
#include "core/manifest.h"
#include "ops/rows/recipe.h"

namespace {

using namespace rtk;

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "wrong: %s\n", what.c_str());
  std::abort();
}

/// Only `read` may throw, and only for bad input.
template <typename Read, typename Check>
void attempt(const Read& read, const Check& check) {
  std::optional<decltype(read())> result;
  try {
    result = read();
  } catch (const Error& error) {
    require(error.kind() == ErrorKind::invalid_argument, error.what());
  }
  if (result) check(*result);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, std::size_t size) {
  static const std::vector<const Op*> ops = builtin_ops();
  static const Target gpu{DeviceKind::cuda, "sm_90a", "", 32, 227 << 10, INT32_MAX, true, true, true, true};
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);

  const auto check_problem = [](const Problem& problem) {
    require(cat(parse_problem(cat(problem), ops)) == cat(problem), cat(problem));
    // Warm-up and the lookup of tuning records sort whatever sizes a file gives.
    if (problem.is_open() || problem.is_empty()) return;
    for (const Target& target : {Target{}, gpu}) problem.op->classify(problem.closed(), target);
  };
  attempt([&] { return parse_problem(bytes, ops); }, check_problem);
  attempt([&] { return &rows::recipe_op(bytes); },
          [](const Op* recipe) { require(&rows::recipe_op(recipe->text()) == recipe, std::string(recipe->text())); });
  attempt([&] { return parse_manifest(bytes, "manifest", ops); },
          [&](const std::vector<Problem>& problems) { std::ranges::for_each(problems, check_problem); });
  attempt([&] { return parse_tuning(bytes, "tuning", ops); },
          [&](const std::vector<TuningRecord>& records) {
            for (const TuningRecord& record : records) {
              if (record.problem.op != nullptr) check_problem(record.problem);
              require(parse_config(to_text(record.config)) == record.config, record.config_text);
            }
          });
  attempt([&] { return Bundle::parse_index(bytes, "index"); },
          [](const auto& kernels) {
            for (const auto& [key, kernel] : kernels) require(key.find('/') == std::string::npos, key);
          });

  // With a right checksum too, or nothing behind that check would be reached.
  const Hash checksum = hash_bytes(bytes);
  const std::string sealed = cat(bytes, std::string_view(reinterpret_cast<const char*>(&checksum), sizeof(checksum)));
  for (const std::string_view file : {bytes, std::string_view(sealed)}) {
    if (const std::optional<CacheEntry> entry = CacheEntry::decode(file)) require(entry->encode() == file, "an entry");
  }
  return 0;
}
