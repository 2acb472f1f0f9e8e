// The one shape of JSON that the library stores: a format's name and version, and a list of flat records.
//
//     {"format": "rtkernels-tuning", "version": 1, "records": [{"problem": "...", "best_us": 38.2}]}
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace rtk {

struct TableFormat {
  struct Column {
    std::string_view name;
    bool is_number = false;
    bool optional = false;
  };

  std::string_view name;
  int version;
  std::span<const Column> columns;
};

struct TableCell {
  std::string text;
  double number = 0;
};

using TableRow = std::map<std::string, TableCell, std::less<>>;

inline constexpr i64 max_table_bytes = 16 << 20;

/// Gives `take` each record. It reads any encoding that normalise_text does, and keys in any letter case. An error,
/// also one of `take`, begins with `name` and then the line of bad JSON or the number of the bad record.
void parse_table(std::string_view bytes, std::string_view name, const TableFormat& format,
                 const std::function<void(TableRow)>& take);

/// One record a line, so that a diff of two files reads well.
std::string print_table(const std::vector<TableRow>& rows, const TableFormat& format);

}  // namespace rtk
