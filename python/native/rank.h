// One rank of a communicator, with the Python function that carries its set-up.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "interpreter.h"
#include "rt/communicator.h"

namespace rtpy {

class Rank {
 public:
  Rank(int rank, int world, std::int64_t capacity, const std::string& device, nb::object all_gather,
       const std::vector<std::uintptr_t>& buffers, double timeout_seconds, int nccl);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  /// It waits for the rank's last call, and so for a peer that may be another thread of this interpreter.
  ~Rank() {
    const WithoutGil released;
    communicator_.reset();
  }

  rt::Communicator& communicator() { return *communicator_; }  // NOLINT(*-optional-access): the constructor fills it.

  /// Runs a collective op without the GIL. Ctrl-C ends its wait for the other ranks.
  void call(const rt_op* op, const rt_argument* arguments, int count, const rt_launch* launch);
  void reset();

  // For Python's collector: `all_gather` often refers to the communicator's owner.
  static int traverse(PyObject* self, visitproc visit, void* arg);
  static int clear(PyObject* self);

 private:
  template <typename Body>
  void run(const Body& body);
  void gather(const void* mine, void* all, std::size_t size, std::size_t world);

  nb::object all_gather_;
  std::exception_ptr interruption_;  // A KeyboardInterrupt or SystemExit from `all_gather`, on its way to the caller.
  bool is_on_cpu_;
  std::optional<rt::Communicator> communicator_;
};

}  // namespace rtpy
