// Whole-file reads and atomic writes. Failures are ErrorKind::io, and name the path and the cause.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fork_gate.h"
#include "base/types.h"

namespace rtk {

/// Who may read a new file or folder. `shared` leaves it to the umask.
enum class Readers : u8 { owner, shared };

/// Closes a file descriptor on the way out.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Begins a path that leads through an open descriptor.
inline constexpr std::string_view descriptor_folder = "/proc/self/fd/";

/// The path as its owner knows it, with such a descriptor replaced by its folder's name. For messages only.
std::string display_path(const std::string& path);

/// Throws "cannot <action> <path>: <what errno says>".
[[noreturn]] void fail_on_file(std::string_view action, const std::string& path);

/// Reads a file or a pipe, and gives up as soon as it is longer than `max_bytes`.
std::string read_file(const std::string& path, i64 max_bytes);

/// Throws if `read_file` with this limit would refuse the bytes that are about to be written to `path`.
void check_fits(const std::string& path, std::string_view bytes, i64 max_bytes);

/// Readers see the old file or the whole new one. If the process is killed, a temporary file named
/// `<path>.<16 digits>.tmp` may stay behind, until the path is next replaced.
void replace_file(const std::string& path, std::string_view bytes, Readers readers);

/// The same without looking for such leftovers, which takes as long as the folder is large.
void write_atomically(const std::string& path, std::string_view bytes, Readers readers);

/// The name of the file that a temporary file was to become; empty for any other name.
std::string_view target_of_temporary(std::string_view name);

/// Removes the temporary files whose writers have died, if `is_ours` accepts the name that they were to take.
void remove_abandoned(const std::string& folder, const std::function<bool(std::string_view)>& is_ours);

/// Makes processes take turns at rewriting `path`, through `<path>.lock`. The kernel releases it if the holder dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path);

 private:
  NoFork no_fork_;  // A child would keep the lock for as long as it lived.
  FileDescriptor file_;
};

bool exists(const std::string& path);

/// 0 if there is none.
i64 size_of_file(const std::string& path);

/// The file that a link leads to, so that replacing it leaves the link in place. Any other path stays as it is.
std::string resolve_links(const std::string& path);

/// Creates a folder and its missing parents.
void make_folders(const std::string& path, Readers readers);

struct FileInfo {
  std::string name;
  i64 bytes = 0;
  i64 modified_ns = 0;  // Since the Unix epoch.
};

/// The regular files in a folder, without links. A folder that does not exist has none. It stops at the `most`-th.
std::vector<FileInfo> list_files(const std::string& folder, std::size_t most = SIZE_MAX);

}  // namespace rtk
