/* Communicators and the all-reduce. docs/collectives.md describes them. */
#ifndef RT_C_COLLECTIVES_H
#define RT_C_COLLECTIVES_H

#include "rt/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { RT_ONE_SHOT = 1, RT_TWO_SHOT = 2, RT_THROUGH_NCCL = 3 };
enum { RT_NCCL_ON_DEMAND = 0, RT_NCCL_AT_CREATION = 1, RT_NCCL_ALWAYS = 2, RT_NCCL_NEVER = 3 };

typedef struct rt_communicator rt_communicator;

/* Puts every rank's `bytes` bytes into `all`, in rank order. Returns NULL, or why it could not. */
typedef const char* (*rt_all_gather)(void* user, const void* mine, void* all, size_t bytes);

typedef struct rt_communicator_options {
  uint32_t struct_size;
  int32_t rank;
  int32_t world;
  int32_t nccl;
  int64_t capacity; /* the largest payload in bytes that is not to go through NCCL */
  rt_device device;
  rt_all_gather all_gather; /* in use, with `user`, for as long as the communicator lives */
  void* user;
  void* const* buffers; /* every rank's memory, if the caller has mapped it */
  int64_t buffer_count;
  double timeout_seconds;
} rt_communicator_options;

/* Collective. If it fails on one rank, it fails on all. */
RT_API rt_status rt_communicator_create(const rt_communicator_options* options, rt_communicator** communicator);

/* Not collective: ranks may be destroyed in any order. It waits for this rank's last call. */
RT_API void rt_communicator_destroy(rt_communicator* communicator);

/* The size of each of `buffers`, which are aligned to 256. */
RT_API rt_status rt_communicator_buffer_bytes(int32_t world, int64_t capacity, int64_t* bytes);

/* RT_ONE_SHOT, RT_TWO_SHOT or RT_THROUGH_NCCL */
RT_API rt_status rt_communicator_path(const rt_communicator* communicator, int64_t bytes, int32_t* path);

/* RT_TIMEOUT if a call has waited in vain for a rank, RT_INVALID_ARGUMENT if the ranks have made different calls, and
   RT_CANCELLED after an abort. Each lasts until a reset. It does not wait for the device. */
RT_API rt_status rt_communicator_check(const rt_communicator* communicator);

/* Ends this rank's waits for its peers' calls. Any thread may call it, and so may a signal handler. */
RT_API void rt_communicator_abort(rt_communicator* communicator);

/* Collective. It makes the communicator usable again, with the same addresses. */
RT_API rt_status rt_communicator_reset(rt_communicator* communicator);

/* For a template of your own: its argument, and the most blocks that it may have. Either may be NULL. */
typedef struct rt_lamport_view {
  uint64_t opaque[16];
} rt_lamport_view;
RT_API rt_status rt_communicator_view(const rt_communicator* communicator, rt_lamport_view* view, int32_t* max_blocks);

RT_API rt_status rt_all_reduce(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* out,
                               const rt_launch* launch);

typedef struct rt_rmsnorm_options {
  uint32_t struct_size;
  float eps; /* the model's, or RT_DEFAULT_EPS; 0 is refused, and -0.0F is none */
  const rt_tensor* q;
  const rt_tensor* scales;
} rt_rmsnorm_options;

RT_API rt_status rt_all_reduce_rmsnorm(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* residual,
                                       const rt_tensor* weight, const rt_tensor* out, const rt_rmsnorm_options* options,
                                       const rt_launch* launch);

#ifdef __cplusplus
}
#endif

#endif
