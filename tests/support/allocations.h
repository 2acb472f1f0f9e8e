// Counting what a thread allocates.
#pragma once

namespace test {

/// This thread's calls of operator new. It stays 0 under a sanitizer, which has its own.
extern thread_local long allocations;

}  // namespace test
