// What a backend provides. It knows no op: it is handed source text, binaries and plans.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "core/target.h"
#include "core/transport.h"

namespace rtk {

/// What `rtk explain` shows of a compiled kernel. A count of -1 is one that the compiler does not report.
struct Inspection {
  std::string assembly;
  int registers = -1;
  int scratch_bytes = -1;  // For each thread: spills and arrays that could not stay in registers.
};

/// Needs no device. Its library is loaded on first use. Any thread may call it.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// Names the compiler and its version: "NVRTC 13.0".
  virtual std::string version() = 0;

  /// With the version and the program, these determine the binary.
  virtual std::vector<std::string> flags(const Target& target) = 0;

  /// Returns machine code: a cubin, a code object or a host object.
  virtual std::string compile(const Program& source, const Target& target) = 0;

  virtual Inspection inspect(const Program& source, const Target& target) = 0;
};

/// Memory and a stream of the library's own, for measuring and checking. No op's call uses one.
class Harness {
 public:
  /// Frees all that was allocated.
  virtual ~Harness() = default;

  virtual void* stream() = 0;

  /// Aligned to 256 bytes.
  virtual void* allocate(i64 bytes) = 0;

  /// These two wait for the stream, and for their own copy.
  virtual void upload(void* to, const void* from, i64 bytes) = 0;
  virtual void download(void* to, const void* from, i64 bytes) = 0;

  /// The platform's memcpy within the device, on the stream.
  virtual void copy(void* to, const void* from, i64 bytes) = 0;

  /// The device time, in microseconds, of each of `repeats` runs of what `enqueue` puts on the stream.
  /// `meet` is called just before the first run and just after the last, for ranks that must start and end together.
  using Action = std::function<void()>;
  virtual std::vector<double> time(const Action& enqueue, int repeats, const Action& meet) = 0;
};

/// One device.
class Executor {
 public:
  struct Context {
    u64 id = 0;           // Never reused, even after the context is destroyed.
    int to_restore = -1;  // For `leave`.
  };

  virtual ~Executor() = default;

  virtual Device device() const = 0;
  virtual const Target& target() const = 0;
  virtual Compiler& compiler() = 0;

  /// Makes a context of this device current on the calling thread. All that follows needs one: see ContextScope.
  virtual Context enter() { return {}; }
  virtual void leave(const Context& /*context*/) noexcept {}

  /// The function stays loaded for as long as its context lives.
  virtual Function load(const std::string& binary, const Instance& instance) = 0;

  /// Lets the context's kernels write to a page of host memory, and returns their address for it. The memory stays the
  /// caller's, and so can still be read once the context is gone.
  virtual void* map_page(void* page, std::size_t /*bytes*/) { return page; }

  /// Whether a launch on this stream would go into a graph.
  virtual bool is_capturing(void* /*stream*/) { return false; }

  /// Neither allocates nor waits for a GPU.
  virtual void launch(const Function& function, const Plan& plan, const Launch& options) = 0;

  virtual std::unique_ptr<Harness> harness() = 0;
  virtual std::unique_ptr<Transport> transport() = 0;
};

/// Leaves the thread's current context as it found it.
class ContextScope {
 public:
  explicit ContextScope(Executor& executor) : executor_(executor), context_(executor.enter()) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { executor_.leave(context_); }

  u64 id() const { return context_.id; }

 private:
  Executor& executor_;
  Executor::Context context_;
};

/// Of one kind, in one process.
inline constexpr int max_devices = 64;

/// One kind of device. Constructing it does nothing; what is missing comes out later, as ErrorKind::unavailable.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  virtual Compiler& compiler() = 0;

  /// Whether `arch` is spelt like one of this backend's architectures, and that architecture with no GPU in mind.
  virtual bool owns(std::string_view arch) const = 0;
  virtual Target target(std::string_view arch) = 0;

  /// At least 1.
  virtual int device_count() = 0;

  /// Takes no lock after the first call for an index.
  virtual Executor& executor(int index) = 0;
};

}  // namespace rtk
