// Ctrl-C for a rank that waits on the CPU. Python's own handler could run only once the wait had ended.
#pragma once

#include "rt/rtkernels_c.h"

namespace rtpy {

/// While it lives, SIGINT aborts the communicator, if that signal would raise KeyboardInterrupt in this thread. It is
/// made with the GIL.
class AbortOnInterrupt {
 public:
  explicit AbortOnInterrupt(rt_communicator* communicator);
  AbortOnInterrupt(const AbortOnInterrupt&) = delete;
  AbortOnInterrupt& operator=(const AbortOnInterrupt&) = delete;
  ~AbortOnInterrupt();

 private:
  bool is_armed_;
};

}  // namespace rtpy
