#include "cache/tuning_file.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "cache/table_file.h"
#include "core/op.h"

namespace rtk {
namespace {

constexpr TableFormat::Column columns[] = {{"problem"},
                                           {"revision", true},
                                           {"device"},
                                           {"arch"},
                                           {"config"},
                                           {"default_us", true, true},
                                           {"best_us", true, true},
                                           {"library", false, true}};
constexpr TableFormat format{"rtkernels-tuning", 1, columns};

/// For a user's template that is not registered here, or for another revision, whose fields may mean something else.
/// Such a record is kept, and neither read nor used.
bool is_foreign(const TuningRecord& record, OpTable ops) {
  const Op* const op = op_named_in(record.problem_text, ops);
  return op != nullptr ? op->revision != record.revision : is_unregistered_template(record.problem_text, ops);
}

bool is_later_than_this_library(std::string_view version) {
  const auto numbers = [](std::string_view text) {
    std::vector<i64> parts;
    for (const std::string_view part : split(text, '.')) parts.push_back(parse_integer(trim(part)).value_or(0));
    return parts;
  };
  return numbers(version) > numbers(RTK_VERSION);
}

TuningRecord to_record(TableRow& row, OpTable ops) {
  TuningRecord record{.problem_text = row["problem"].text,
                      .problem = {},
                      .revision = static_cast<int>(row["revision"].number),
                      .model = std::string(trim(row["device"].text)),
                      .arch = lowercase(trim(row["arch"].text)),
                      .config_text = row["config"].text,
                      .config = {},
                      .default_us = row["default_us"].number,
                      .best_us = row["best_us"].number,
                      .library = row["library"].text};
  if (record.arch == "sm_90") record.arch += 'a';  // As a target is.
  if (record.revision != row["revision"].number) refuse("the revision should be a whole number");
  if (is_foreign(record, ops)) return record;

  try {
    const Problem problem = parse_problem(record.problem_text, ops).closed();
    if (problem.is_empty()) refuse("the problem is empty, so it cannot have been tuned");
    if (problem.config != Config{}) refuse("the problem has config fields; they belong in \"config\"");
    Problem configured = problem;
    record.config = configured.config = parse_config(record.config_text);
    problem.op->check(configured);
    record.problem = problem;
    record.problem_text = cat(problem);
  } catch (const Error&) {
    // A later version has ops and options that this one does not. Its record is kept, and not used.
    if (!is_later_than_this_library(record.library)) throw;
  }
  return record;
}

TableRow to_row(const TuningRecord& record) {
  const auto time = [](double us) { return TableCell{{}, std::round(us * 100) / 100}; };
  TableRow row{{"problem", {record.problem_text}}, {"revision", {{}, static_cast<double>(record.revision)}},
               {"device", {record.model}},         {"arch", {record.arch}},
               {"config", {record.config_text}},   {"default_us", time(record.default_us)},
               {"best_us", time(record.best_us)}};
  if (!record.library.empty()) row["library"] = {record.library};
  return row;
}

}  // namespace

std::vector<TuningRecord> parse_tuning(std::string_view bytes, std::string_view name, OpTable ops) {
  std::vector<TuningRecord> records;
  parse_table(bytes, name, format, [&](TableRow row) { records.push_back(to_record(row, ops)); });
  return records;
}

std::vector<TuningRecord> read_tuning(const std::string& path, OpTable ops) {
  return size_of_file(path) > 0 ? parse_tuning(read_file(path, max_table_bytes), display_path(path), ops)
                                : std::vector<TuningRecord>{};
}

void merge_tuning(const std::string& path, const std::vector<TuningRecord>& records, OpTable ops) {
  const std::string file = resolve_links(path);
  const FileLock lock(file);
  replace_file(file, merged_tuning(file, records, ops), Readers::shared);
}

std::string merged_tuning(const std::string& path, const std::vector<TuningRecord>& records, OpTable ops) {
  // One record that the reader refuses would cost the file all its others.
  for (const TuningRecord& record : records) {
    parse_tuning(print_table({to_row(record)}, format), "a new tuning record", ops);
  }
  std::map<std::string, TableRow> rows;  // Sorted, so that the same results always make the same file.
  for (const auto& list : {read_tuning(path, ops), records}) {
    for (const TuningRecord& record : list) {
      // A model's name is not enough: GPUs of several architectures call themselves "AMD Radeon Graphics".
      rows[cat(lowercase(record.model), '\n', record.arch, '\n', record.problem_text, '\n', record.revision)] =
          to_row(record);
    }
  }
  std::vector<TableRow> sorted;
  sorted.reserve(rows.size());
  for (auto& [key, row] : rows) sorted.push_back(std::move(row));
  std::string text = print_table(sorted, format);
  check_fits(path, text, max_table_bytes);
  return text;
}

}  // namespace rtk
