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

void add_to_manifest(const std::string& path, const std::vector<std::string>& problems) {
  std::string text = exists(path) ? normalise_text(read_file(path, max_manifest_bytes)) : "";
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const std::vector<std::string_view> lines = split(text, '\n');
  std::set<std::string> present(lines.begin(), lines.end());
  for (const std::string& problem : problems) {
    if (present.insert(problem).second) text += problem + '\n';
  }
  replace_file(path, text, Readers::shared);
}

}  // namespace

Bundle::Bundle(std::string folder)
    : folder_(std::move(folder)),
      kernels_(parse_index(read_file(index_path(folder_), max_table_bytes), index_path(folder_))) {}

std::map<std::string, std::string> Bundle::parse_index(std::string_view bytes, std::string_view name) {
  std::map<std::string, std::string> kernels;
  for (TableRow& row : parse_table(bytes, name, format)) {
    const TableCell& key = row["key"];
    if (key.text.size() != 32 || key.text.find_first_not_of("0123456789abcdef") != std::string::npos) {
      refuse(name, ':', key.line, ": the key ", quote(key.text), " should be 32 hexadecimal digits");
    }
    kernels[key.text] = row["kernel"].text;
  }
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
  return kernels_.contains(key.hex()) ? std::optional(entry(key.hex()).binary) : std::nullopt;
}

void Bundle::check_intact(const std::string& folder) {
  if (!exists(index_path(folder))) return;
  const Bundle bundle(folder);
  for (const auto& [key, description] : bundle.kernels_) bundle.entry(key);
}

void Bundle::add(const std::string& folder, const std::vector<CacheEntry>& entries,
                 const std::vector<std::string>& problems) {
  const FileLock lock(index_path(folder));
  check_intact(folder);
  std::map<std::string, std::string> kernels = exists(index_path(folder)) ? Bundle(folder).kernels_ : unindexed(folder);
  for (const CacheEntry& entry : entries) {
    if (!kernels.try_emplace(entry.key.hex(), entry.description).second) continue;
    replace_file(CacheEntry::path(folder, entry.key.hex()), entry.encode(), Readers::shared);
  }
  add_to_manifest(manifest_path(folder), problems);

  std::vector<TableRow> rows;
  rows.reserve(kernels.size());
  for (const auto& [key, description] : kernels) rows.push_back({{"key", {key}}, {"kernel", {description}}});
  replace_file(index_path(folder), print_table(rows, format), Readers::shared);
}

}  // namespace rtk
