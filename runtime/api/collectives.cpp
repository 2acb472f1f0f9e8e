// The entry points for communicators and their ops.
#include "api/arguments.h"
#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "comm/communicator.h"
#include "ops/ops.h"

using namespace rtk;

rt_status rt_communicator_create(const rt_communicator_options* options, rt_communicator** communicator) {
  return guarded([&] {
    const auto c = read_struct(non_null(options, "options"), "options");
    non_null(communicator, "the place for the result");
    CommunicatorSetup setup{c.rank, c.world, c.capacity,        to_device(c.device),
                            {},     {},      c.timeout_seconds, static_cast<NcclUse>(c.nccl)};
    if (c.buffer_count > 0) setup.buffers.assign(non_null(c.buffers, "buffers"), c.buffers + c.buffer_count);
    if (c.all_gather != nullptr) {
      setup.all_gather = [c](const void* mine, void* all, std::size_t bytes) {
        if (const char* const failure = c.all_gather(c.user, mine, all, bytes))
          fail(ErrorKind::io, "communicator: all_gather failed: ", failure);
      };
    }
    *communicator = reinterpret_cast<rt_communicator*>(new Communicator(engine(), setup));
  });
}

void rt_communicator_destroy(rt_communicator* communicator) { delete reinterpret_cast<Communicator*>(communicator); }

rt_status rt_communicator_buffer_bytes(int32_t world, int64_t capacity, int64_t* bytes) {
  return guarded([&] { *non_null(bytes, "bytes") = Communicator::memory_bytes(world, capacity); });
}

rt_status rt_communicator_path(const rt_communicator* communicator, int64_t bytes, int32_t* path) {
  return guarded([&] {
    if (bytes < 0 || bytes > i64{1} << 60) refuse("communicator: a payload cannot have ", bytes, " bytes");
    *non_null(path, "path") = static_cast<int>(from_handle(communicator).path(bytes, Algorithm::automatic));
  });
}

rt_status rt_communicator_check(const rt_communicator* communicator) {
  return guarded([&] { from_handle(communicator).check(); });
}

void rt_communicator_abort(rt_communicator* communicator) {
  if (communicator != nullptr) reinterpret_cast<Communicator*>(communicator)->abort();
}

rt_status rt_communicator_reset(rt_communicator* communicator) {
  return guarded([&] { from_handle(communicator).reset(); });
}

rt_status rt_communicator_view(const rt_communicator* communicator, rt_lamport_view* view, int32_t* max_blocks) {
  return guarded([&] {
    Communicator& rank = from_handle(communicator);
    if (rank.view().world == 0)
      fail(ErrorKind::unavailable, "communicator: its ranks do not share memory; every call goes through NCCL");
    const TemplateView held{rank.view(), &rank};
    static_assert(sizeof(*view) >= sizeof(held));
    if (view != nullptr) std::memcpy(&(*view = {}), &held, sizeof(held));
    if (max_blocks != nullptr) *max_blocks = rank.view().max_blocks;
  });
}

rt_status rt_all_reduce(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* out,
                        const rt_launch* launch) {
  return guarded([&] { call_op(all_reduce_op(), launch, communicator, x, out); });
}

rt_status rt_all_reduce_rmsnorm(rt_communicator* communicator, const rt_tensor* x, const rt_tensor* residual,
                                const rt_tensor* weight, const rt_tensor* out, const rt_rmsnorm_options* options,
                                const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    const Op& op = all_reduce_rmsnorm_op();
    call_op(op, launch, communicator, x, residual, weight, out, eps_of(op, options, c.eps), c.q, c.scales);
  });
}
