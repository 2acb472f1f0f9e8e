// What the commands of rtk print with.
#pragma once

#include <rt/rtkernels.h>

#include <nlohmann/json.hpp>
#include <string>

namespace cli {

using Json = nlohmann::ordered_json;

std::string text(const Json& value);
void print(const Json& json);
void print_field(const char* name, const std::string& value);

/// Redraws one line of a terminal, and wipes it when it is destroyed. Anywhere else it is silent.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { wipe(); }

  static void draw(double fraction, const std::string& label);
  static void count(const rt::Progress& progress);
  static void wipe();
};

}  // namespace cli
