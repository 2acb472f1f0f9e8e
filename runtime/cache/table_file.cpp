#include "cache/table_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/text_file.h"

namespace rtk {
namespace {

using Json = nlohmann::json;

constexpr std::string_view top_keys[] = {"format", "version", "records"};

Json parse_json(std::string_view bytes, std::string_view name) {
  std::string text;
  try {
    text = normalise_text(bytes);
    // JSON forbids a tab in a string, where a pasted manifest line may have one.
    std::ranges::replace(text, '\t', ' ');
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view read = std::string_view(text).substr(0, error.byte - 1), cause = error.what();
    refuse(name, ':', 1 + std::ranges::count(read, '\n'),
           ": this is not valid JSON: ", cause.substr(cause.find(": ") + 2, 160));
  } catch (const std::exception& error) {
    refuse(name, ": ", error.what());
  }
}

/// The value of each of `keys` in an object that has no other key, or null where it is left out.
std::vector<const Json*> members_of(const Json& object, std::span<const std::string_view> keys) {
  if (!object.is_object()) refuse("it should be an object, and is of type ", object.type_name());
  std::vector<const Json*> members(keys.size());
  for (const auto& [key, value] : object.items()) {
    if (std::exchange(members[index_of("key", lowercase(trim(key)), keys)], &value) != nullptr)
      refuse(quote(key), " is given twice");
  }
  return members;
}

TableCell to_cell(const Json* value, const TableFormat::Column& column) {
  if (value == nullptr) refuse('"', column.name, "\" is missing");
  if (column.is_number ? !value->is_number() : !value->is_string())
    refuse(quote(column.name), " should be ", column.is_number ? "a number" : "text");
  if (!column.is_number) return {value->get<std::string>()};
  if (*value < 0 || *value > INT32_MAX) refuse(column.name, " should be from 0 to ", INT32_MAX);
  return {{}, value->get<double>()};
}

/// Checks the format's name and version.
const Json& records_of(const Json& file, const TableFormat& format) {
  const std::vector<const Json*> top = members_of(file, top_keys);
  if (const std::string name = to_cell(top[0], {"format"}).text; lowercase(trim(name)) != format.name)
    refuse("the format is ", quote(name), "; it should be ", format.name);
  if (const double version = to_cell(top[1], {"version", true}).number; version != format.version)
    refuse("the format's version is ", static_cast<float>(version), "; this library reads version ", format.version);
  if (top[2] == nullptr || !top[2]->is_array()) refuse("\"records\" should be a list");
  return *top[2];
}

TableRow to_row(const Json& record, const TableFormat& format) {
  std::vector<std::string_view> keys(format.columns.size());
  std::ranges::transform(format.columns, keys.begin(), &TableFormat::Column::name);
  TableRow row;
  for (int at = 0; const Json* value : members_of(record, keys)) {
    const TableFormat::Column& column = format.columns[at++];
    if (value != nullptr || !column.optional) row.emplace(column.name, to_cell(value, column));
  }
  return row;
}

std::string cell_text(const TableCell& cell, bool is_number) {
  if (!is_number) return Json(cell.text).dump(-1, ' ', false, Json::error_handler_t::replace);
  const bool is_whole = std::abs(cell.number) < 0x1p63 && std::trunc(cell.number) == cell.number;
  return is_whole ? cat(static_cast<i64>(cell.number)) : Json(cell.number).dump();
}

}  // namespace

void parse_table(std::string_view bytes, std::string_view name, const TableFormat& format,
                 const std::function<void(TableRow)>& take) {
  const Json file = parse_json(bytes, name);
  int number = 0;
  try {
    for (const Json& record : records_of(file, format)) {
      ++number;
      take(to_row(record, format));
    }
  } catch (const Error& error) {
    fail(error.kind(), name, number != 0 ? cat(": record ", number) : "", ": ", error.what());
  }
}

std::string print_table(const std::vector<TableRow>& rows, const TableFormat& format) {
  std::vector<std::string> lines;
  for (const TableRow& row : rows) {
    std::vector<std::string> cells;
    for (const TableFormat::Column& column : format.columns) {
      const auto cell = row.find(column.name);
      if (cell != row.end()) cells.push_back(cat('"', column.name, "\": ", cell_text(cell->second, column.is_number)));
    }
    lines.push_back(cat("\n    {", join(cells), '}'));
  }
  return cat("{\n  \"format\": \"", format.name, "\",\n  \"version\": ", format.version, ",\n  \"records\": [",
             join(lines, ","), "\n  ]\n}\n");
}

}  // namespace rtk
