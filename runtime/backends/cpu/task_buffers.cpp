#include "backends/cpu/task_buffers.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <new>

#include "common/base.h"

namespace rtk {

struct TaskBuffers::Block {
  static inline std::atomic<Block*> first = nullptr;  // The list only grows.

  std::array<std::byte, rt::device::platform::cpu_buffer_bytes> bytes;  // A page costs nothing until it is touched.
  std::atomic<bool> taken = true;
  Block* next = nullptr;
};

TaskBuffers::TaskBuffers() : block_(Block::first.load(std::memory_order_acquire)) {
  for (; block_ != nullptr; block_ = block_->next) {
    if (!block_->taken.load(std::memory_order_relaxed) && !block_->taken.exchange(true, std::memory_order_acquire))
      return;
  }
  void* const pages = mmap(nullptr, sizeof(Block), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  block_ = new (pages) Block;
  while (!Block::first.compare_exchange_weak(block_->next, block_)) {
  }
}

TaskBuffers::~TaskBuffers() { block_->taken.store(false, std::memory_order_release); }

void* TaskBuffers::memory() const { return block_->bytes.data(); }

}  // namespace rtk
