#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <system_error>

#include "base/hash.h"
#include "base/text.h"

namespace rtk {
namespace {

/// Unique across the hosts and containers that share a folder, which a process ID is not.
std::string random_digits() {
  std::random_device entropy;
  return Hash{u64{entropy()} << 32 | entropy(), 0}.hex().substr(0, 16);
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

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void fail_on_file(std::string_view action, const std::string& path) {
  fail(ErrorKind::io, "cannot ", action, ' ', path, ": ", std::generic_category().message(errno));
}

std::string read_file(const std::string& path, i64 max_bytes) {
  // O_NONBLOCK keeps the open from waiting for ever on a named pipe that has no writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number() < 0 || fcntl(file.number(), F_SETFL, 0) != 0) fail_on_file("read", path);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (true) {
    const ssize_t count = read(file.number(), chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_on_file("read", path);
    if (count > 0) bytes.append(chunk.data(), count);
    if (std::ssize(bytes) > max_bytes) {
      fail(ErrorKind::io, "cannot read ", path, ": it is larger than the limit of ", max_bytes >> 20, " MiB");
    }
  }
}

void replace_file(const std::string& path, std::string_view bytes, Readers readers) {
  struct stat old{};
  const bool replacing = stat(path.c_str(), &old) == 0;
  // A rename would put a file in the place of a pipe, or for root of /dev/null.
  if (replacing && !S_ISREG(old.st_mode)) fail(ErrorKind::io, "cannot write ", path, ": it is not a regular file");
  const std::string temporary = cat(path, '.', random_digits(), temporary_suffix);
  const mode_t mode = readers == Readers::owner ? 0600 : 0666;
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.number() < 0) fail_on_file("write", path);
  if (replacing && readers == Readers::shared) fchmod(file.number(), old.st_mode & ACCESSPERMS);
  // The sync also brings out the errors that NFS would otherwise keep until close.
  if (!write_all(file.number(), bytes) || fdatasync(file.number()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(temporary.c_str());
    errno = cause;
    fail_on_file("write", path);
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

std::vector<FileInfo> list_files(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing && errno == ENOENT) return {};
  if (!listing) fail_on_file("list", folder);
  std::vector<FileInfo> files;
  while (const dirent* entry = readdir(listing.get())) {
    struct stat status{};
    if (fstatat(dirfd(listing.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)) {
      files.push_back({entry->d_name, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec});
    }
  }
  return files;
}

}  // namespace rtk
