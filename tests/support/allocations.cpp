#include "support/allocations.h"

#include <cstdlib>
#include <new>

thread_local long test::allocations = 0;

#ifndef RTK_SANITIZED
void* operator new(std::size_t bytes) {
  ++test::allocations;
  void* const memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif
