// Keeps exit() from destroying a compiler's static objects under a thread that is using them.
#pragma once

#include <mutex>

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

bool is_exiting();

/// For a lock whose owner may be put to sleep by exit(). A thread that waits for it within a NoExit is then put to
/// sleep too, or exit() would wait for that thread.
std::unique_lock<std::timed_mutex> lock_unless_exiting(std::timed_mutex& mutex);

/// To be called within a NoExit, once a compiler is open and before it runs.
void before_compiling();

/// Makes exit() wait before it destroys any static object that exists by now. It destroys the newest first, so call
/// this after opening a library. Each call keeps 32 bytes.
void guard_present_statics();

}  // namespace rtk
