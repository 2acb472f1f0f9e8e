// The count of the indices and addresses that GPU kernels have skipped. The host cannot see them before a launch.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <utility>

#include "base/once.h"
#include "core/backend.h"

namespace rtk {

/// Each context counts in a page of host memory, so reading the total waits for no device.
class BadIndices {
 public:
  /// The address at which the kernels of the entered context count.
  u64* counter_of(Executor& executor, u64 context) {
    return counters_.get({&executor, context}, [&] {
      // The driver keeps a page registered for as long as the context lives, so it is never unmapped.
      void* const memory = mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED) throw std::bad_alloc();
      auto* const page = new (memory) Page{0, pages_.load()};
      while (!pages_.compare_exchange_weak(page->next, page)) {
      }
      return static_cast<u64*>(executor.map_page(page, sizeof(Page)));
    });
  }

  u64 total() const {
    u64 sum = 0;
    for (Page* page = pages_.load(); page != nullptr; page = page->next) sum += std::atomic_ref(page->count).load();
    return sum;
  }

 private:
  struct Page {
    u64 count;
    Page* next;
  };

  OncePerKey<std::pair<const Executor*, u64>, u64*> counters_;
  std::atomic<Page*> pages_ = nullptr;
};

}  // namespace rtk
