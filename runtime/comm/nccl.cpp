#include "comm/nccl.h"

#include <array>
#include <thread>

#include "base/entry.h"
#include "base/once.h"
#include "base/settings.h"

namespace rtk {

/// The declarations follow nccl.h, which RCCL shares.
class Nccl::Library final : public Vendor {
 public:
  struct UniqueId {
    std::array<char, 128> bytes;
  };

  static constexpr int sum = 0;
  static int code_of(DType dtype) { return dtype == DType::f16 ? 6 : dtype == DType::f32 ? 7 : 9; }

  explicit Library(bool amd)
      : Vendor({amd ? "RCCL" : "NCCL",
                "RTK_NCCL_PATH",
                settings().nccl_path,
                {amd ? "librccl.so.1" : "libnccl.so.2"},
                amd ? toolkit_folders("ROCM_PATH", "/opt/rocm", "lib")
                    : toolkit_folders("CUDA_HOME", "/usr/local/cuda", "lib64")}) {
    library.bind(status_text_, "ncclGetErrorString");
  }

  [[noreturn]] void fail_in(const char* name, int status) const override {
    fail(ErrorKind::device, name, " failed: ", status_text_(status));
  }

  Entry<UniqueId*> make_id{this, "ncclGetUniqueId"};
  Entry<void**, int, UniqueId, int> join{this, "ncclCommInitRank"};
  Entry<void*> destroy{this, "ncclCommDestroy"};
  Entry<void*> abort{this, "ncclCommAbort"};
  Entry<const void*, void*, std::size_t, int, int, void*, void*> all_reduce{this, "ncclAllReduce"};

 private:
  const char* (*status_text_)(int) = nullptr;
};

namespace {

constexpr u32 raised = 1, seen = 2;  // The values of `in_call` beside 0.

/// Long enough for whatever is not stuck behind the call that is being ended.
constexpr std::chrono::seconds patience{1};

}  // namespace

Nccl::Nccl(const Group& group, Executor& executor) : transport_(executor.transport()) {
  static auto& libraries = *new std::array<Once<Library>, 2>;
  const bool amd = executor.device().kind == DeviceKind::hip;
  Library::UniqueId id{};
  group.together([&] {
    if (!executor.target().is_gpu()) fail(ErrorKind::unavailable, "NCCL does not run on the CPU");
    library_ = &libraries[amd ? 1 : 0].get([&] { return std::make_unique<Library>(amd); });
    flags_ = transport_->allocate_on_host(sizeof(rt::device::NcclFlags));
    *flags() = {};
    first_payload_ = transport_->allocate(sizeof(float));
    if (group.rank() == 0) library_->make_id(&id);
  });
  id = group.gather(id).front();
  group.together([&] { library_->join(&communicator_, group.world(), id, group.rank()); });
  // The first call connects the ranks and loads NCCL's kernels, which should not count towards a timeout.
  group.together([&] {
    void* const data = first_payload_.get();
    library_->all_reduce(data, data, 1, Library::code_of(DType::f32), Library::sum, communicator_,
                         executor.harness()->stream());
  });
  guard_present_statics();  // The last graph's end may destroy this object while the process exits.
}

Nccl::~Nccl() {
  if (ending_.joinable()) {
    ending_.join();
  } else {
    library_->destroy.unchecked(communicator_);
  }
}

void Nccl::all_reduce(const void* x, void* out, i64 count, DType dtype, void* stream, bool capturing) {
  const std::scoped_lock lock(host_call_);
  if (has_ended()) fail(ErrorKind::cancelled, "communicator: NCCL has been ended, and every rank must call reset");
  transport_->raise_flag(&flags()->in_call, stream);
  library_->all_reduce(x, out, count, Library::code_of(dtype), Library::sum, communicator_, stream);
  calls_ += capturing ? 0 : 1;
}

double Nccl::seconds_in_call() {
  u32 flag = raised;
  if (std::atomic_ref(flags()->in_call).compare_exchange_strong(flag, seen)) since_seen_ = {};
  return flag == seen ? since_seen_.seconds() : 0;
}

/// NCCL's abort frees its kernels at once, but like its destructor returns only when no graph holds them.
void Nccl::end() {
  if (std::atomic_ref(flags()->has_ended).exchange(1) != 0) return;
  ending_ = std::thread([this] {
    // A call that connects to a peer for the first time waits on the host, and only the abort frees it.
    if (host_call_.try_lock_for(patience)) host_call_.unlock();
    library_->abort.unchecked(communicator_);
  });
}

}  // namespace rtk
