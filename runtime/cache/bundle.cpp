#include "cache/bundle.h"

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "base/text_file.h"
#include "cache/table_file.h"
#include "core/manifest.h"

namespace rtk {
namespace {

constexpr TableFormat::Column columns[] = {{"key"}, {"kernel"}};
constexpr TableFormat format{"rtkernels-bundle", 1, columns};

std::string index_path(const std::string& folder) { return folder + "/index.json"; }

/// So that a bundle which has lost its index keeps its kernels.
std::map<std::string, std::string> unindexed(const std::string& folder) {
  std::map<std::string, std::string> kernels;
  for (const FileInfo& file : list_files(folder)) {
    const std::string key = file.name.substr(0, file.name.find('.'));
    if (const std::optional<CacheEntry> entry = CacheEntry::read(folder, key)) kernels[key] = entry->description;
  }
  return kernels;
}

/// The lines that are there stay as they are, since some may be for templates that this process has not registered.
std::string extended_manifest(const std::string& path, const std::vector<Problem>& problems, OpTable ops) {
  std::string text = exists(path) ? normalise_text(read_file(path, max_manifest_bytes)) : "";
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const std::vector<std::string_view> lines = split(text, '\n');
  std::set<std::string> present(lines.begin(), lines.end());
  std::string added;
  for (const Problem& problem : problems) {
    if (const auto [line, is_new] = present.insert(cat(problem)); is_new) added += *line + '\n';
  }
  text += added;
  check_fits(path, text, max_manifest_bytes);
  parse_manifest(added, "the new problems", ops);  // A problem's canonical spelling may be longer than the caller's.
  return text;
}

std::string print_index(const std::map<std::string, std::string>& kernels) {
  std::vector<TableRow> rows;
  rows.reserve(kernels.size());
  for (const auto& [key, description] : kernels) rows.push_back({{"key", {key}}, {"kernel", {description}}});
  return print_table(rows, format);
}

}  // namespace

Bundle::Bundle(std::string folder)
    : folder_(std::move(folder)),
      kernels_(parse_index(read_file(index_path(folder_), max_table_bytes), index_path(folder_))) {}

std::map<std::string, std::string> Bundle::parse_index(std::string_view bytes, std::string_view name) {
  std::map<std::string, std::string> kernels;
  parse_table(bytes, name, format, [&](TableRow row) {
    const std::string& key = row["key"].text;
    if (key.size() != 32 || key.find_first_not_of("0123456789abcdef") != std::string::npos)
      refuse("the key ", quote(key), " should be 32 hexadecimal digits");
    kernels[key] = row["kernel"].text;
  });
  return kernels;
}

CacheEntry Bundle::entry(const std::string& key_digits) const {
  std::optional<CacheEntry> entry = CacheEntry::read(folder_, key_digits);
  if (!entry) {
    fail(ErrorKind::io, "the bundle's file ", CacheEntry::path(folder_, key_digits),
         " is missing or damaged; build the bundle again in an empty folder");
  }
  return std::move(*entry);
}

std::optional<std::string> Bundle::find(const Hash& key) const {
  return has(key) ? std::optional(entry(key.hex()).binary) : std::nullopt;
}

void Bundle::check_intact(const std::string& folder) {
  if (!exists(index_path(folder))) return;
  const Bundle bundle(folder);
  for (const auto& [key, description] : bundle.kernels_) bundle.entry(key);
}

void Bundle::check_room(const std::string& folder, const std::vector<Problem>& problems, OpTable ops) {
  extended_manifest(manifest_path(folder), problems, ops);
}

void Bundle::add(const std::string& folder, const Additions& additions, OpTable ops) {
  make_folders(folder, Readers::shared);
  const std::string tuning_file = resolve_links(tuning_path(folder));
  const FileLock index_lock(index_path(folder));
  const FileLock tuning_lock(tuning_file);
  check_intact(folder);

  std::vector<std::pair<std::string, std::string>> files;  // Paths and bytes, in the order of writing.
  const auto stage = [&](const std::string& path, std::string bytes, i64 max_bytes) {
    check_fits(path, bytes, max_bytes);
    files.emplace_back(path, std::move(bytes));
  };
  std::map<std::string, std::string> kernels = exists(index_path(folder)) ? Bundle(folder).kernels_ : unindexed(folder);
  for (const CacheEntry& entry : additions.entries) {
    if (!kernels.try_emplace(entry.key.hex(), entry.description).second) continue;
    stage(CacheEntry::path(folder, entry.key.hex()), entry.encode(), CacheEntry::max_bytes);
  }
  stage(manifest_path(folder), extended_manifest(manifest_path(folder), additions.problems, ops), max_manifest_bytes);
  stage(index_path(folder), print_index(kernels), max_table_bytes);
  stage(tuning_file, merged_tuning(tuning_file, additions.tunings, ops), max_table_bytes);

  remove_abandoned(folder, CacheEntry::is_file_name);
  for (const auto& [path, bytes] : files) replace_file(path, bytes, Readers::shared);
}

}  // namespace rtk
