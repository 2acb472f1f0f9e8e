#include "cache/table_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/text.h"
#include "base/text_file.h"

namespace rtk {
namespace {

using Json = nlohmann::json;

constexpr std::string_view top_keys[] = {"format", "version", "records"};

/// Follows the parser's events, so that it knows the line of each and never builds more than the rows.
class Reader final : public Json::json_sax_t {
 public:
  explicit Reader(const TableFormat& format) : format_(format) {
    for (const TableFormat::Column& column : format.columns) column_names_.push_back(column.name);
  }

  std::vector<TableRow> read(std::string text) {
    text_ = std::move(text);
    std::ranges::replace(text_, '\t',
                         ' ');  // JSON forbids a tab in a string, where a pasted manifest line may have one.
    if (const std::size_t zero = text_.find('\0'); zero != std::string::npos) {
      input_.str(text_);
      input_.seekg(static_cast<std::streamoff>(zero) + 1);
      refuse("there is a zero byte, so this is not text");
    }
    input_.str(text_);
    Json::sax_parse<std::istream&, Json::json_sax_t>(input_, this);
    return std::move(rows_);
  }

  /// Of the last thing that the parser read. After a number it has looked one byte further.
  int line() {
    const auto read = static_cast<std::size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < read && counted_ < text_.size(); ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

 private:
  enum class Place : u8 { outside, top, list, record };

  bool start_object(std::size_t /*size*/) override {
    if (place_ != Place::outside && place_ != Place::list) unexpected("an object");
    if (place_ == Place::list) rows_.emplace_back();
    place_ = place_ == Place::list ? Place::record : Place::top;
    return true;
  }

  bool end_object() override {
    if (place_ == Place::record) {
      for (const TableFormat::Column& column : format_.columns) {
        if (!column.optional && !rows_.back().contains(column.name)) refuse("a record has no \"", column.name, '"');
      }
      place_ = Place::list;
      return true;
    }
    for (const std::string_view name : top_keys) {
      if (!top_.contains(name)) refuse('"', name, "\" is missing");
    }
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ != Place::top || key_ != "records") unexpected("a list");
    place_ = Place::list;
    return true;
  }

  bool end_array() override {
    place_ = Place::top;
    return true;
  }

  bool key(std::string& name) override {
    key_ = lowercase(trim(name));
    const bool in_record = place_ == Place::record;
    column_ = index_of("key", key_, in_record ? std::span<const std::string_view>(column_names_) : top_keys);
    if (!(in_record ? rows_.back() : top_).try_emplace(key_).second) refuse(quote(key_), " is given twice");
    return true;
  }

  bool string(std::string& text) override {
    if (place_ == Place::top && key_ == "format") {
      if (lowercase(trim(text)) != format_.name) refuse("the format is ", quote(text), "; it should be ", format_.name);
      return true;
    }
    if (place_ != Place::record || format_.columns[column_].is_number) unexpected("text");
    rows_.back()[key_] = {text, 0, line()};
    return true;
  }

  bool number(double value) {
    if (place_ == Place::top && key_ == "version") {
      if (value != format_.version) {
        refuse("the format's version is ", static_cast<float>(value), "; this library reads version ", format_.version);
      }
      return true;
    }
    if (place_ != Place::record || !format_.columns[column_].is_number) unexpected("a number");
    if (value < 0 || value > INT32_MAX) refuse(key_, " should be from 0 to ", INT32_MAX);
    rows_.back()[key_] = {{}, value, line()};
    return true;
  }

  bool number_integer(Json::number_integer_t value) override { return number(static_cast<double>(value)); }
  bool number_unsigned(Json::number_unsigned_t value) override { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return number(value); }
  bool null() override { unexpected("null"); }
  bool boolean(bool /*value*/) override { unexpected("true or false"); }
  bool binary(Json::binary_t& /*value*/) override { unexpected("binary data"); }

  bool parse_error(std::size_t /*position*/, const std::string& token, const Json::exception& error) override {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const std::size_t dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
    refuse("this is not valid JSON near ", quote(token), ": ", cause.substr(0, 120));
  }

  [[noreturn]] void unexpected(std::string_view what) const {
    if (place_ == Place::top || place_ == Place::record) refuse(quote(key_), " cannot be ", what);
    refuse(place_ == Place::list ? "a record" : "the file", " should be an object, not ", what);
  }

  const TableFormat& format_;
  std::vector<std::string_view> column_names_;
  std::string text_;
  std::istringstream input_;
  std::size_t counted_ = 0;
  int line_ = 1;

  Place place_ = Place::outside;
  std::string key_;
  int column_ = 0;
  TableRow top_;
  std::vector<TableRow> rows_;
};

std::string cell_text(const TableCell& cell, bool is_number) {
  if (!is_number) return Json(cell.text).dump(-1, ' ', false, Json::error_handler_t::replace);
  const bool is_whole = std::abs(cell.number) < 0x1p63 && std::trunc(cell.number) == cell.number;
  return is_whole ? cat(static_cast<i64>(cell.number)) : Json(cell.number).dump();
}

}  // namespace

std::vector<TableRow> parse_table(std::string_view bytes, std::string_view name, const TableFormat& format) {
  Reader reader(format);
  try {
    return reader.read(normalise_text(bytes));
  } catch (const Error& error) {
    fail(error.kind(), name, ':', reader.line(), ": ", error.what());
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
