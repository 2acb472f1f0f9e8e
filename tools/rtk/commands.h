// The commands of rtk. Each prints its result, as JSON or for people, and returns the exit status.
#pragma once

#include <rt/rtkernels.h>

#include <string>
#include <vector>

namespace cli {

inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_interrupted = 130;  // As a shell reports SIGINT.

struct Arguments {
  bool json = false;
  std::string device;
  std::string problem;
  std::string config;
  std::string manifest;
  std::vector<std::string> targets;
  std::string out;  // A bundle's folder.
  std::string action;
  double seconds = 0;
  std::vector<std::int64_t> tokens;
  bool brief = false;
};

rt::Device device_of(const Arguments& arguments);

int info(const Arguments& arguments);
int run(const Arguments& arguments);
int bench(const Arguments& arguments);
int explain(const Arguments& arguments);
int warm(const Arguments& arguments);
int precompile(const Arguments& arguments);
int tune(const Arguments& arguments);
int cache(const Arguments& arguments);
int bundle(const Arguments& arguments);

}  // namespace cli
