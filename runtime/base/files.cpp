#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <system_error>

#include "base/hash.h"
#include "base/text.h"

namespace rtk {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t temporary_digits = 16;
constexpr std::string_view temporary_suffix = ".tmp";

/// Far more than a crowd of writers needs: each of them looks for abandoned files once, and seldom takes a live one.
constexpr int most_attempts = 100;

/// Unique across the hosts and containers that share a folder, which a process ID is not.
std::string random_digits() {
  std::random_device entropy;
  return Hash{u64{entropy()} << 32 | entropy(), 0}.hex().substr(0, temporary_digits);
}

bool write_all(int file, std::string_view bytes) {
  // Writing past the process's file size limit would raise SIGXFSZ, which kills the host.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

/// False if another process took the temporary file for an abandoned one, which it can before the lock is taken, or
/// where locks do not reach from host to host.
bool write_and_rename(const std::string& path, std::string_view bytes, mode_t mode, std::optional<mode_t> exact_mode) {
  const std::string temporary = cat(path, '.', random_digits(), temporary_suffix);
  const FileDescriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.number() < 0) fail_on_file("write", path);
  flock(file.number(), LOCK_EX | LOCK_NB);  // It shows that the writer is alive.
  if (exact_mode) fchmod(file.number(), *exact_mode);
  // The sync also brings out the errors that NFS would otherwise keep until close.
  if (write_all(file.number(), bytes) && fdatasync(file.number()) == 0 &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  unlink(temporary.c_str());
  if (cause == ENOENT || cause == ESTALE) return false;
  errno = cause;
  fail_on_file("write", path);
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (number_ >= 0) close(number_);
}

std::string display_path(const std::string& path) {
  if (!path.starts_with(descriptor_folder)) return path;
  const std::size_t end = std::min(path.find('/', descriptor_folder.size()), path.size());
  std::error_code error;
  const fs::path folder = fs::read_symlink(path.substr(0, end), error);
  return error ? path : folder.string() + path.substr(end);
}

void fail_on_file(std::string_view action, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorKind::io, "cannot ", action, ' ', display_path(path), ": ", cause);
}

std::string read_file(const std::string& path, i64 max_bytes) {
  // O_NONBLOCK keeps the open from waiting for ever on a named pipe that has no writer.
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number() < 0 || fcntl(file.number(), F_SETFL, 0) != 0) fail_on_file("read", path);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (true) {
    const ssize_t count = read(file.number(), chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_on_file("read", path);
    if (count > 0) bytes.append(chunk.data(), count);
    if (std::ssize(bytes) > max_bytes) {
      fail(ErrorKind::io, "cannot read ", display_path(path), ": it is larger than the limit of ", max_bytes >> 20,
           " MiB");
    }
  }
}

void check_fits(const std::string& path, std::string_view bytes, i64 max_bytes) {
  if (std::ssize(bytes) <= max_bytes) return;
  fail(ErrorKind::io, "cannot write ", display_path(path), ": its ", bytes.size(), " bytes would pass the limit of ",
       max_bytes >> 20, " MiB");
}

void replace_file(const std::string& path, std::string_view bytes, Readers readers) {
  const std::string name = fs::path(path).filename();
  remove_abandoned(fs::path(path).replace_filename("."), [&](std::string_view target) { return target == name; });
  write_atomically(path, bytes, readers);
}

void write_atomically(const std::string& path, std::string_view bytes, Readers readers) {
  struct stat old{};
  const bool replacing = stat(path.c_str(), &old) == 0;
  // A rename would put a file in the place of a pipe, or for root of /dev/null.
  if (replacing && !S_ISREG(old.st_mode)) {
    fail(ErrorKind::io, "cannot write ", display_path(path), ": it is not a regular file");
  }

  std::optional<mode_t> old_mode;
  if (replacing && readers == Readers::shared) old_mode = old.st_mode & ACCESSPERMS;
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    if (write_and_rename(path, bytes, readers == Readers::owner ? 0600 : 0666, old_mode)) return;
  }
  fail(ErrorKind::io, "cannot write ", display_path(path), ": another process keeps removing the temporary file");
}

std::string_view target_of_temporary(std::string_view name) {
  if (!name.ends_with(temporary_suffix)) return {};
  name.remove_suffix(temporary_suffix.size());
  const std::size_t dot = name.find_last_not_of("0123456789abcdef");
  const bool is_temporary =
      dot != std::string_view::npos && name[dot] == '.' && name.size() - dot == 1 + temporary_digits;
  return is_temporary ? name.substr(0, dot) : std::string_view{};
}

void remove_abandoned(const std::string& folder, const std::function<bool(std::string_view)>& is_ours) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;  // A folder may let us write and not list.
  const int parent = dirfd(listing.get());
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view target = target_of_temporary(entry->d_name);
    if (target.empty() || !is_ours(target)) continue;
    const FileDescriptor file(openat(parent, entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file.number() >= 0 && flock(file.number(), LOCK_SH | LOCK_NB) == 0) unlinkat(parent, entry->d_name, 0);
  }
}

FileLock::FileLock(const std::string& path)
    : file_(open((path + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (file_.number() < 0) fail_on_file("write", path);
  while (flock(file_.number(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_on_file("lock", path);
  }
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

i64 size_of_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

std::string resolve_links(const std::string& path) {
  if (std::error_code ignored; !fs::is_symlink(path, ignored)) return path;
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

void make_folders(const std::string& path, Readers readers) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (exists(folder)) continue;
    if (mkdir(folder.c_str(), readers == Readers::owner ? 0700 : 0777) != 0 && errno != EEXIST) {
      fail_on_file("create", folder);
    }
  }
}

std::vector<FileInfo> list_files(const std::string& folder, std::size_t most) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing && errno == ENOENT) return {};
  if (!listing) fail_on_file("list", folder);
  std::vector<FileInfo> files;
  while (const dirent* entry = files.size() < most ? readdir(listing.get()) : nullptr) {
    struct stat status{};
    if (fstatat(dirfd(listing.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)) {
      files.push_back({entry->d_name, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec});
    }
  }
  return files;
}

}  // namespace rtk
