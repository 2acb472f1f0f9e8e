#include "cache/private_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/files.h"
#include "base/once.h"
#include "base/text.h"

namespace rtk {
namespace {

using Identity = std::pair<dev_t, ino_t>;

Identity identity_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

/// One descriptor for each folder, which is never closed.
int keep_open(const FileDescriptor& folder, Identity identity, const std::string& path) {
  static auto& descriptors = *new OncePerKey<Identity, int>;
  return descriptors.get(identity, [&] {
    const int copy = fcntl(folder.number(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0) fail_on_file("open", path);
    return copy;
  });
}

}  // namespace

std::string open_private_folder(const std::string& parent) {
  const std::string path = cat(parent, "/user-", geteuid());
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail_on_file("create", path);
  const FileDescriptor folder(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (folder.number() < 0 || fstat(folder.number(), &status) != 0) fail_on_file("open", path);
  if (!S_ISDIR(status.st_mode)) fail(ErrorKind::io, path, " is a link or a file, not a folder");
  if (status.st_uid != geteuid()) fail(ErrorKind::io, path, " belongs to another user");
  if ((status.st_mode & S_IWOTH) != 0) fail(ErrorKind::io, path, " can be written by any user");

  std::string route = cat(descriptor_folder, keep_open(folder, identity_of(status), path));
  if (struct stat reached{}; stat(route.c_str(), &reached) != 0 || identity_of(reached) != identity_of(status)) {
    fail(ErrorKind::io, path, " cannot be reached through ", route);
  }
  return route;
}

}  // namespace rtk
