// Keeps fork() from copying a lock, or a half-finished compile, whose thread will not exist in the child.
#pragma once

namespace rtk {

/// While one of these is alive, fork() on another thread waits. Every path that takes a lock holds one; the warm path
/// takes none. They nest, and any number of threads may hold one at once.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

/// 1 in the first process to use the library, and one more in a child than in its parent. A child has none of the
/// threads of another generation.
int fork_generation();

}  // namespace rtk
