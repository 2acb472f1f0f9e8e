// A file in memory that has no name, so that nothing is left behind however a process ends. Other processes on the host
// open it through /proc.
#pragma once

#include "base/files.h"

namespace rtk {

class AnonymousFile {
 public:
  /// Says where the file is, and which file it is: in another PID namespace, the same place holds another.
  struct Address {
    int process;
    int descriptor;
    u64 device;
    u64 inode;
  };

  /// Makes an empty one.
  AnonymousFile();

  /// Opens another process's, for reading and writing. Throws if the address does not lead to that very file.
  explicit AnonymousFile(const Address& address);

  Address address() const;
  int number() const { return file_.number(); }

 private:
  FileDescriptor file_;
};

}  // namespace rtk
