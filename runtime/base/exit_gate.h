// Keeps exit() from destroying a compiler's static objects under a thread that is using them.
#pragma once

#include "base/types.h"

namespace rtk {

/// While one of these is alive, exit() on another thread waits. They nest, and any number of threads may hold one at
/// once. Take a NoFork first, so that no child inherits the count of a thread that it does not have.
///
/// Once the process is exiting, the constructor does not return: the thread sleeps until the process is gone. In case
/// an exit handler is waiting for that thread, it throws ErrorKind::unavailable after a few seconds.
class NoExit {
 public:
  NoExit();
  NoExit(const NoExit&) = delete;
  NoExit& operator=(const NoExit&) = delete;
  ~NoExit();
};

/// Held, within a NoExit, while a backend's compiler runs. Its first run makes static objects that exit() may destroy
/// before it reaches our handler. Waiting for that run would then only give it the time to crash, so exit() does not.
class CompilerRun {
 public:
  explicit CompilerRun(DeviceKind kind);
  CompilerRun(const CompilerRun&) = delete;
  CompilerRun& operator=(const CompilerRun&) = delete;
  ~CompilerRun();

 private:
  DeviceKind kind_;
  bool is_first_;
};

/// Makes exit() wait before it destroys any static object that exists by now. It destroys the newest first, and a
/// compiler makes more of them as it goes, so call this after slow work. Each call keeps 32 bytes.
void guard_present_statics();

}  // namespace rtk
