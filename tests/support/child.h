// Runs of `rtk` in processes of their own.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "support/paths.h"

namespace test {

/// Changes to this process's variables. An empty value removes one.
using Environment = std::map<std::string, std::string>;

struct Outcome {
  int status = 0;  // 128 plus the signal, if one ended the process.
  std::string out;
  std::string err;

  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
    return stream << "status " << outcome.status << '\n' << outcome.out << outcome.err;
  }
};

/// Unless `changes` says otherwise, it has this process's cache, tuning file and bundle, and so never the user's.
/// With a `terminal`, its standard error goes there.
class Rtk {
 public:
  explicit Rtk(std::vector<std::string> arguments, Environment changes = {}, const char* terminal = nullptr);

  void interrupt() const { kill(id_, SIGINT); }
  Outcome wait() const;

 private:
  TemporaryFolder output_;
  pid_t id_ = 0;
};

inline Outcome run_rtk(const std::vector<std::string>& arguments, const Environment& changes = {}) {
  return Rtk(arguments, changes).wait();
}

/// Waits for a child, and returns its status as a shell would.
int status_of(pid_t child);

inline bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace test
