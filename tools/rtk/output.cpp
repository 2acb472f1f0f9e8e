#include "output.h"

#include <unistd.h>

#include <cstdio>

namespace cli {

std::string text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

void print(const Json& json) { std::puts(json.dump(2, ' ', false, Json::error_handler_t::replace).c_str()); }

void print_field(const char* name, const std::string& value) { std::printf("%-14s %s\n", name, value.c_str()); }

void ProgressBar::draw(double fraction, const std::string& label) {
  constexpr int width = 24;
  wipe();
  const std::string bar(static_cast<std::size_t>(width * fraction), '#');
  if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "[%-*s] %.50s", width, bar.c_str(), label.c_str());
}

void ProgressBar::count(const rt::Progress& progress) {
  draw(1.0 * progress.done / progress.total,
       std::to_string(progress.done) + '/' + std::to_string(progress.total) + ' ' + progress.kernel);
}

void ProgressBar::wipe() {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\r\033[K", stderr);
}

}  // namespace cli
