// Whole-file reads and atomic writes. Failures are ErrorKind::io, and name the path and the cause.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/fork_gate.h"
#include "base/types.h"

namespace rtk {

/// Who may read a new file or folder. `shared` leaves it to the umask.
enum class Readers : u8 { owner, shared };

/// Closes a file descriptor on the way out.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Throws "cannot <action> <path>: <what errno says>".
[[noreturn]] void fail_on_file(std::string_view action, const std::string& path);

/// Reads a file or a pipe, and gives up as soon as it is longer than `max_bytes`.
std::string read_file(const std::string& path, i64 max_bytes);

/// Readers see the old file or the whole new one. If the process is killed, a file named
/// `<path>.<16 digits><temporary_suffix>` may stay behind.
void replace_file(const std::string& path, std::string_view bytes, Readers readers);
inline constexpr std::string_view temporary_suffix = ".tmp";

/// Makes processes take turns at rewriting `path`, through `<path>.lock`. The kernel releases it if the holder dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path);

 private:
  NoFork no_fork_;  // A child would keep the lock for as long as it lived.
  Descriptor file_;
};

bool exists(const std::string& path);

/// 0 if there is none.
i64 size_of_file(const std::string& path);

/// The file that a path leads to, so that replacing it leaves a link to it in place.
std::string resolve_links(const std::string& path);

/// Creates a folder and its missing parents.
void make_folders(const std::string& path, Readers readers);

struct FileInfo {
  std::string name;
  i64 bytes = 0;
  i64 modified_ns = 0;  // Since the Unix epoch.
};

/// The regular files in a folder, without links. A folder that does not exist has none.
std::vector<FileInfo> list_files(const std::string& folder);

}  // namespace rtk
