#include "support/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "base/files.h"
#include "base/settings.h"
#include "base/text.h"

namespace test {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t at = 0; at < words.size(); ++at) pointers[at] = words[at].data();
  return pointers;
}

}  // namespace

Rtk::Rtk(std::vector<std::string> arguments, Environment changes, const char* terminal) {
  const rtk::Settings now = rtk::settings();
  changes.insert({{"RTK_CACHE_DIR", now.cache_dir},
                  {"RTK_TUNING_FILE", now.tuning_file},
                  {"RTK_BUNDLE", now.bundle},
                  {"RTK_LOG", ""}});
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t sign = text.find('=');
    changes.emplace(text.substr(0, sign), text.substr(sign + 1));
  }
  std::vector<std::string> variables;
  for (const auto& [name, value] : changes) {
    if (!value.empty()) variables.push_back(rtk::cat(name, '=', value));
  }
  arguments.insert(arguments.begin(), build_path("bin/rtk"));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (output_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (output_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  if (terminal != nullptr) posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, terminal, O_WRONLY | O_NOCTTY, 0);
  const int cause = posix_spawn(&id_, arguments[0].c_str(), &actions, nullptr, pointers_to(arguments).data(),
                                pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  if (cause != 0) rtk::fail_on_file("run", arguments[0]);
}

Outcome Rtk::wait() const { return {status_of(id_), contents(output_ / "out"), contents(output_ / "err")}; }

int status_of(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) rtk::fail_on_file("wait for", "a child process");
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace test
