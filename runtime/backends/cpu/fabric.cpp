#include "backends/cpu/fabric.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/files.h"
#include "base/text.h"

namespace rtk {
namespace {

SharedMemory map(const Descriptor& file, i64 bytes, const std::string& name) {
  void* const memory =
      file.number() < 0 ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (memory == MAP_FAILED) fail_on_file("map", name);
  return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

/// The memory is a file with no name, which peers open through /proc. So nothing is left behind, however a rank ends.
class CpuFabric final : public Fabric {
 public:
  std::string card() override { return {}; }

  SharedMemory allocate(i64 bytes) override {
    file_.emplace(memfd_create("rtkernels", MFD_CLOEXEC));
    if (bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) || ftruncate(file_->number(), bytes) != 0) {
      fail(ErrorKind::out_of_memory, "cannot allocate ", bytes, " bytes of shared memory");
    }
    return map(*file_, bytes, "shared memory");
  }

  Ticket share(void* /*memory*/) override {
    Ticket ticket{};
    if (file_) cat("/proc/", getpid(), "/fd/", file_->number()).copy(ticket.bytes.data(), ticket.bytes.size() - 1);
    return ticket;
  }

  SharedMemory open(const Ticket& ticket, i64 bytes) override {
    const std::string path(ticket.bytes.begin(), std::ranges::find(ticket.bytes, '\0'));
    return map(Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC)), bytes, path);
  }

  u64 context() override { return 0; }
  void reach(u64 /*peer_context*/) override {}
  SharedMemory allocate_status() override { return std::make_shared<u32>(); }
  void fill(void* memory, u32 word, i64 bytes) override {
    std::fill_n(static_cast<u32*>(memory), bytes / sizeof(word), word);
  }
  void wait_until_idle() override {}
  Turn begin(void* /*stream*/) override { return {}; }
  void end(void* /*stream*/) override {}

 private:
  std::optional<Descriptor> file_;
};

}  // namespace

std::unique_ptr<Fabric> make_cpu_fabric() { return std::make_unique<CpuFabric>(); }

}  // namespace rtk
