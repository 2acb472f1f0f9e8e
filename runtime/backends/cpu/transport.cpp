#include "backends/cpu/transport.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/anonymous_file.h"
#include "base/text.h"

namespace rtk {
namespace {

SharedMemory map(const AnonymousFile& file, i64 bytes) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (memory == MAP_FAILED) fail_on_file("map", "shared memory");
  return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

class CpuTransport final : public Transport {
 public:
  GpuId gpu() override { return {}; }
  bool check_link(const GpuId& /*peer*/) override { return true; }

  SharedMemory allocate(i64 bytes) override {
    const AnonymousFile& file = file_.emplace();
    if (bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) || ftruncate(file.number(), bytes) != 0) {
      fail(ErrorKind::out_of_memory, "cannot allocate ", bytes, " bytes of shared memory");
    }
    return map(file, bytes);
  }

  Ticket share(void* /*memory*/) override {
    Ticket ticket{};
    const AnonymousFile::Address address = file_ ? file_->address() : AnonymousFile::Address{};
    static_assert(sizeof(address) <= sizeof(ticket));
    std::memcpy(&ticket, &address, sizeof(address));
    return ticket;
  }

  SharedMemory open(const Ticket& ticket, i64 bytes) override {
    AnonymousFile::Address address{};
    std::memcpy(&address, &ticket, sizeof(address));
    return map(AnonymousFile(address), bytes);
  }

  u64 context() override { return 0; }
  void reach(u64 /*peer_context*/) override {}
  SharedMemory allocate_on_host(i64 bytes) override {
    return {operator new(bytes), [](void* memory) { operator delete(memory); }};
  }
  void fill(void* memory, u32 word, i64 bytes) override {
    std::fill_n(static_cast<u32*>(memory), bytes / sizeof(word), word);
  }
  void raise_flag(u32* flag, void* /*stream*/) override { *flag = 1; }
  void wait_until_idle() override {}
  void share_with_graph(void* /*stream*/, const std::shared_ptr<void>& /*owner*/) override {}
  Turn begin(void* /*stream*/) override { return {}; }
  void end(void* /*stream*/) override {}
  void finish() noexcept override {}

 private:
  std::optional<AnonymousFile> file_;
};

}  // namespace

std::unique_ptr<Transport> make_cpu_transport() { return std::make_unique<CpuTransport>(); }

}  // namespace rtk
