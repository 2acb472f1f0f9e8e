#include "comm/nccl.h"

#include <array>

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

Nccl::Nccl(const Group& group, DeviceKind kind) {
  static auto& libraries = *new std::array<Once<Library>, 2>;
  const bool amd = kind == DeviceKind::hip;
  Library::UniqueId id{};
  group.together([&] {
    if (kind == DeviceKind::cpu) fail(ErrorKind::unavailable, "NCCL does not run on the CPU");
    library_ = &libraries[amd ? 1 : 0].get([&] { return std::make_unique<Library>(amd); });
    if (group.rank() == 0) library_->make_id(&id);
  });
  id = group.gather(id).front();
  group.together([&] { library_->join(&communicator_, group.world(), id, group.rank()); });
}

Nccl::~Nccl() { (abandoned_ ? library_->abort : library_->destroy).unchecked(communicator_); }

void Nccl::all_reduce(const void* x, void* out, i64 count, DType dtype, void* stream, bool capturing) {
  library_->all_reduce(x, out, count, Library::code_of(dtype), Library::sum, communicator_, stream);
  calls_ += capturing ? 0 : 1;
}

}  // namespace rtk
