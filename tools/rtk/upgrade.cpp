#include "upgrade.h"

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>

namespace cli {
namespace {

bool is_upgrade(const Arguments& arguments) {
  std::error_code missing;
  return std::filesystem::equivalent(arguments.manifest, arguments.out + "/manifest.txt", missing);
}

/// Without its comment and the blanks around it.
std::string content_of(std::string line) {
  line = line.substr(0, line.find('#'));
  line.erase(line.find_last_not_of(" \t\r") + 1);
  return line.erase(0, line.find_first_not_of(" \t"));
}

/// The library wrote this file, so it is UTF-8 in lower case.
PrecompileInput read_around_templates(const std::string& path) {
  PrecompileInput input;
  std::ifstream file(path);
  int number = 1;
  try {
    for (std::string line; std::getline(file, line); ++number) {
      const std::string content = content_of(line);
      if (content.starts_with("user.")) {
        input.templates.push_back(content);
      } else if (!content.empty()) {
        input.problems.push_back(rt::Problem::parse(content));
      }
    }
  } catch (const rt::Error& error) {
    throw rt::Error(error.kind(), path + ':' + std::to_string(number) + ": " + error.what());
  }
  return input;
}

}  // namespace

PrecompileInput read_to_precompile(const Arguments& arguments) {
  try {
    return {rt::read_manifest(arguments.manifest)};
  } catch (const rt::Error& error) {
    if (error.kind() != rt::ErrorKind::invalid_argument || !is_upgrade(arguments)) throw;
    return read_around_templates(arguments.manifest);
  }
}

std::string how_to_rebuild(const Arguments& arguments) {
  std::ostringstream text;
  text << "rtk does not have the source of your templates; their kernels and tuning records are kept as they were. "
          "To rebuild them, register them in your own program and call rt::precompile(rt::read_manifest("
       << std::quoted(arguments.manifest) << "), {";
  for (const char* separator = ""; const std::string& target : arguments.targets) {
    text << separator << std::quoted(target);
    separator = ", ";
  }
  text << "}, " << std::quoted(arguments.out) << ')';
  return text.str();
}

}  // namespace cli
