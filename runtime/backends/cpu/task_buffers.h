// The memory that a CPU kernel keeps its large arrays in, since the calling thread's stack may be small.
#pragma once

namespace rtk {

/// One thread's, for as long as it lives. They are used again, and taking one takes no lock. Another is mapped only
/// when more threads are in kernels at once than ever before.
class TaskBuffers {
 public:
  TaskBuffers();
  TaskBuffers(const TaskBuffers&) = delete;
  TaskBuffers& operator=(const TaskBuffers&) = delete;
  ~TaskBuffers();

  void* memory() const;

 private:
  struct Block;

  Block* block_;
};

}  // namespace rtk
