// Joins the ranks of a test that are threads or forked processes.
#pragma once

#include <rt/rtkernels.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "support/rig.h"

namespace test {

/// An all-gather through memory that forked processes, or threads, share.
class Board {
 public:
  explicit Board(int world)
      : world_(world),
        memory_(static_cast<Memory*>(
            mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}

  rt::CommunicatorOptions options(int rank, Device device = Device::cpu()) const {
    const auto all_gather = [*this, rank](const void* mine, void* all, std::size_t bytes) {
      std::memcpy(memory_->bytes.data() + rank * bytes, mine, bytes);
      meet();
      std::memcpy(all, memory_->bytes.data(), world_ * bytes);
      meet();
    };
    return {.rank = rank, .world = world_, .capacity = 40'000, .device = device, .all_gather = all_gather};
  }

  void meet() const {
    for (const int goal = (memory_->arrivals++ / world_ + 1) * world_; memory_->arrivals < goal;)
      std::this_thread::yield();
  }

  /// Runs `body(rank)` in a process for each rank, and returns how many failed.
  int in_processes(const std::function<void(int)>& body) const {
    for (int rank = 0; rank < world_; ++rank) {
      if (fork() != 0) continue;
      alarm(100);
      EXPECT_EQ(error_of([&] { body(rank); }), "no error");
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    int failed = 0;
    for (int status = 0; wait(&status) > 0;) failed += status != 0 ? 1 : 0;
    return failed;
  }

 private:
  struct Memory {
    std::atomic<int> arrivals;
    std::array<char, 16384> bytes;
  };

  int world_;
  Memory* memory_;
};

}  // namespace test
