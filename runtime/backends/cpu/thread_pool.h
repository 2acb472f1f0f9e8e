// The process's one pool of worker threads.
#pragma once

#include "base/types.h"

namespace rtk {

using Task = void (*)(const void* params, i64 index, void* buffers);

/// Makes sure of enough workers for `threads` threads, the caller being one. It starts fewer if the system refuses.
void start_workers(int threads);

/// Runs tasks 0 to count - 1 on up to `threads` threads, with default rounding and subnormals kept, and returns when
/// all are done. If another call has the pool, the caller does the work alone rather than wait.
void run_tasks(Task task, const void* params, i64 count, int threads);

}  // namespace rtk
