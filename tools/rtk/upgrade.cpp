#include "upgrade.h"

#include <filesystem>
#include <iomanip>
#include <sstream>

namespace cli {
namespace {

bool is_upgrade(const Arguments& arguments) {
  std::error_code missing;
  return std::filesystem::equivalent(arguments.manifest, arguments.out + "/manifest.txt", missing);
}

}  // namespace

PrecompileInput read_to_precompile(const Arguments& arguments) {
  if (!is_upgrade(arguments)) return {rt::read_manifest(arguments.manifest)};
  char* unregistered = nullptr;
  const rt_manifest_options options{.struct_size = sizeof(options), .unregistered = &unregistered};
  PrecompileInput input{
      rt::detail::from_lines(rt::detail::text_from(rt_read_manifest, arguments.manifest.c_str(), &options))};
  std::istringstream lines(unregistered);
  rt_free(unregistered);
  for (std::string line; std::getline(lines, line);) input.templates.push_back(line);
  return input;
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
