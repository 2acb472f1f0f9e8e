// Digests of what the ops write. It knows the library only by its public API.
//
//   rtk_digests record < cases            prints each case behind its digest, from the CPU
//   rtk_digests cpu|cuda|hip FILE...      checks such files on every device of a backend
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "case.h"

namespace digests {
namespace {

constexpr int exit_skipped = 77;

std::string digest_of(const std::string& line, const Machine& machine) {
  Case call(line, machine);
  char digits[17];
  std::snprintf(digits, sizeof(digits), "%016" PRIx64, run(call));
  return digits;
}

int record() {
  const Machine machine(rt::Device::cpu());
  for (std::string line; std::getline(std::cin, line);) std::cout << digest_of(line, machine) << ' ' << line << '\n';
  return 0;
}

bool matches(const std::string& path, const Machine& machine) {
  std::ifstream file(path);
  int cases = 0, wrong = 0;
  for (std::string recorded, line; std::getline(file >> recorded >> std::ws, line); ++cases) {
    std::string found;
    try {
      found = digest_of(line, machine);
    } catch (const std::exception& error) {
      found = error.what();
    }
    if (found == recorded) continue;
    std::cout << line << ": " << found << ", but the release gave " << recorded << '\n';
    ++wrong;
  }
  std::cout << path << " on " << machine.device.text() << ": " << wrong << " of " << cases << " cases differ\n";
  return cases > 0 && wrong == 0;
}

int check(const std::string& backend, std::span<char*> paths) {
  const nlohmann::json info = nlohmann::json::parse(rt::report::info());
  for (const nlohmann::json& about : info.at("backends")) {
    if (about.at("name") != backend) continue;
    if (const std::string why = about.value("devices_missing", about.value("compiler_missing", "")); !why.empty()) {
      std::cout << why << '\n';
      const char* const required = std::getenv("RTK_TEST_REQUIRE");
      const std::string list = std::string(",cpu,") + (required != nullptr ? required : "") + ',';
      return list.find(',' + backend + ',') != std::string::npos ? 1 : exit_skipped;
    }
    bool all_match = true;
    for (const nlohmann::json& device : about.at("devices")) {
      const Machine machine(rt::Device::parse(device.at("device")));
      machine.enter();
      for (const char* path : paths) all_match &= matches(path, machine);
    }
    return all_match ? 0 : 1;
  }
  throw std::runtime_error("there is no backend named " + backend);
}

}  // namespace
}  // namespace digests

int main(int argc, char** argv) try {
  // Ranks that are streams of one GPU must not share a hardware queue, or one waits behind another that polls.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  setenv("RTK_BACKGROUND_COMPILE", "0", 0);  // Each case is to run its own kernel.
  if (argc == 2 && std::string_view(argv[1]) == "record") return digests::record();
  if (argc > 2) return digests::check(argv[1], {argv + 2, argv + argc});
  throw std::runtime_error("usage: rtk_digests record < CASES, or rtk_digests BACKEND FILE...");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
