// What freezing closes: everything that compiles, loads or touches the disk goes through this gate.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "base/exit_gate.h"
#include "base/fork_gate.h"

namespace rtk {

class Gate {
 public:
  /// Converts to false if the gate is closed. A thread that is already inside may go on.
  /// It holds up freeze(), fork() and exit(), so do not keep one while waiting for a thread that needs its own.
  class Pass {
   public:
    explicit Pass(Gate& gate) : gate_(gate), outer_(entered) {
      ++gate.inside_;
      granted_ = outer_ == &gate || !gate.closed_;
      if (granted_) entered = &gate;
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      entered = outer_;
      --gate_.inside_;
    }

    explicit operator bool() const { return granted_; }

   private:
    NoFork no_fork_;
    NoExit no_exit_;
    Gate& gate_;
    const Gate* outer_;
    bool granted_;
  };

  bool is_closed() const { return closed_; }

  /// Returns once nobody is inside.
  void close() {
    closed_ = true;
    while (inside_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  void open() { closed_ = false; }

 private:
  static inline thread_local const Gate* entered = nullptr;

  std::atomic<bool> closed_ = false;
  std::atomic<int> inside_ = 0;
};

}  // namespace rtk
