#include "base/anonymous_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/text.h"

namespace rtk {
namespace {

int open_checked(const AnonymousFile::Address& address) {
  // O_PATH pins the file without opening it, which for a device or a pipe could have effects of its own.
  const std::string path = cat("/proc/", address.process, "/fd/", address.descriptor);
  const FileDescriptor found(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat about{};
  if (found.number() < 0 || fstat(found.number(), &about) != 0) fail_on_file("open a peer's memory at", path);
  if (about.st_dev != address.device || about.st_ino != address.inode)
    fail(ErrorKind::unavailable, path, " is not the peer's memory; the ranks should share a PID namespace");
  return open(cat("/proc/self/fd/", found.number()).c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

AnonymousFile::AnonymousFile() : file_(memfd_create("rtkernels", MFD_CLOEXEC)) {
  if (number() < 0) fail_on_file("create", "shared memory");
}

AnonymousFile::AnonymousFile(const Address& address) : file_(open_checked(address)) {
  if (number() < 0) fail_on_file("open", "a peer's memory");
}

AnonymousFile::Address AnonymousFile::address() const {
  struct stat about{};
  if (fstat(number(), &about) != 0) fail_on_file("inspect", "shared memory");
  // This is the process's number as /proc knows it. It is not getpid()'s where /proc is of an outer namespace.
  std::error_code without_proc;
  const std::filesystem::path process = std::filesystem::read_symlink("/proc/self", without_proc);
  return {without_proc ? 0 : std::stoi(process), number(), about.st_dev, about.st_ino};
}

}  // namespace rtk
