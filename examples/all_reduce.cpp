// An all-reduce with one process for each rank. All that the library needs to join them is an all-gather of a few
// bytes: here through pipes, and elsewhere MPI_Allgather or torch.distributed.
#include <rt/rtkernels.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "memory.h"

namespace {

constexpr int world = 2;
constexpr std::int64_t count = 4096;

std::array<std::array<std::array<int, 2>, world>, world> pipes;  // From a rank, to a rank, and the two ends.

int run_rank(int rank) {
  const auto all_gather = [rank](const void* mine, void* all, std::size_t bytes) {
    const auto size = static_cast<ssize_t>(bytes);
    for (int peer = 0; peer < world; ++peer) {
      if (write(pipes[rank][peer][1], mine, bytes) != size) throw std::runtime_error("cannot write to a rank");
    }
    for (int peer = 0; peer < world; ++peer) {
      if (read(pipes[peer][rank][0], static_cast<char*>(all) + peer * size, bytes) != size)
        throw std::runtime_error("cannot read from a rank");
    }
  };
  // A server would give each rank its own GPU: rt::Device::cuda(rank).
  const rt::Device device = example::open_device();
  rt::Communicator communicator(
      {.rank = rank, .world = world, .capacity = count * 4, .device = device, .all_gather = all_gather});

  const example::Array<float> x(device, count);
  for (std::int64_t at = 0; at < count; ++at) x[at] = static_cast<float>(rank + 1);
  const rt::Tensor tensor = x.as(rt::DType::f32, {count});
  for (int step = 0; step < 10; ++step) rt::all_reduce(communicator, tensor, tensor);
  example::wait(device);
  communicator.check();  // Throws if a rank was missing.

  std::printf("rank %d on %s has %g\n", rank, device.text().c_str(), x[count - 1]);
  return x[count - 1] == 3 * 512 ? 0 : 1;
}

}  // namespace

int main() {
  for (auto& from : pipes) {
    for (auto& ends : from) {
      if (pipe(ends.data()) != 0) return 1;
    }
  }
  for (int rank = 0; rank < world; ++rank) {
    if (fork() == 0) return example::run([rank] { return run_rank(rank); });
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed += status != 0 ? 1 : 0;
  return failed;
}
