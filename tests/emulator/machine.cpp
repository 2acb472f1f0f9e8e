#include "emulator/machine.h"

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <chrono>
#include <deque>
#include <memory>
#include <thread>

#include "base/random.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace emulator {
namespace {

using namespace rtk;
// The bare context switch, since a fiber that faults is dropped where it stands: JIT code cannot be unwound.
using boost::context::detail::fcontext_t;
using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;

constexpr std::size_t stack_bytes = (64 << 10) + 192;  // The odd part spreads the stacks' tops over the cache's sets.
constexpr int vector_size = 16;
constexpr int longest_wait_seconds = 60;

/// Threads that wait for each other.
struct Meeting {
  int size = 0;
  int purpose = 0;
  std::vector<int> waiting;
  u32 last_barrier = 0;  // Accesses before this time are visible to all of them.
};

struct Access {
  u32 time = 0;
  int thread = -1;

  bool operator==(const Access&) const = default;
};

/// What is remembered of a byte of shared memory.
struct Shadow {
  Access write;
  std::array<Access, 2> reads;  // The latest, and the latest by another warp or else another lane.
  bool in_flight = false;

  bool operator==(const Shadow&) const = default;
};

struct Copy {
  u32 offset;
  const void* from;
  int group;
};

struct Fiber {
  fcontext_t context = nullptr;
  Place place{};
  std::deque<Copy> copies;
  int groups = 0;
  std::array<u32, 2> offered{};  // Two, because a lane may reach the next shuffle before the others have read this one.
  int shuffles = 0;
  bool done = false;
};

class Machine;
thread_local Machine* machine = nullptr;

class Machine {
 public:
  Machine(Entry entry, const Plan& plan, int wave_size, const std::vector<Range>& memory, u64 seed)
      : entry_(entry),
        plan_(plan),
        wave_size_(wave_size),
        threads_(plan.block.threads),
        memory_(memory),
        random_(seed),
        shared_(static_cast<std::size_t>(plan.block.cluster) * plan.block.shared_bytes / vector_size + 1),
        fibers_(static_cast<std::size_t>(plan.block.cluster) * threads_),
        stacks_(std::make_unique_for_overwrite<char[]>(fibers_.size() * stack_bytes)) {}

  void run_cluster(i64 first_block) {
    machine = this;
    stopwatch_ = {};
    for (Chunk& chunk : shared_) chunk.bits = {random_.bits(), random_.bits()};
    shadows_.assign(shared_.size() * vector_size, {});
    warps_.assign(fibers_.size() / wave_size_, {wave_size_});
    blocks_.assign(plan_.block.cluster, {threads_});
    cluster_ = {static_cast<int>(fibers_.size())};
    for (int id = 0; id < std::ssize(fibers_); ++id) {
      Fiber& fiber = fibers_[id];
      fiber.context = make_fcontext(stacks_.get() + (id + 1) * stack_bytes, stack_bytes, start);
      fiber.place = {static_cast<u32>(id % threads_), static_cast<u32>(threads_),
                     static_cast<u32>(first_block + id / threads_), static_cast<u32>(plan_.blocks)};
      fiber.copies.clear();
      fiber.shuffles = 0;
      fiber.done = false;
      ready_.push_back(id);
    }
    while (!ready_.empty() && fault_.empty()) {
      std::swap(ready_[random_.bits() % ready_.size()], ready_.back());
      id_ = ready_.back();
      ready_.pop_back();
      self().context = jump_fcontext(self().context, nullptr).fctx;
    }
    if (fault_.empty()) {
      const auto stuck = std::ranges::find(fibers_, false, &Fiber::done);
      if (stuck == fibers_.end()) return;
      id_ = static_cast<int>(stuck - fibers_.begin());
      fault_ = "deadlock: it waits at a barrier or shuffle that other threads never reach";
    }
    fail(ErrorKind::device, "emulator: thread ", self().place.thread, " of block ", self().place.block, ": ", fault_);
  }

 private:
  struct alignas(vector_size) Chunk {
    std::array<u64, 2> bits;
  };

  static void start(transfer_t from) {
    static constexpr Hooks hooks{
        [] { return static_cast<const Place*>(&machine->self().place); },
        [](Scope scope) { machine->barrier(scope); },
        [](u32 value, int mask) { return machine->offer(value, 1 + mask)(machine->id_ % machine->wave_size_ ^ mask); },
        [](u32 value, int lane, int width) {
          return machine->offer(value, -2 - lane)(machine->id_ % machine->wave_size_ / width * width + lane);
        },
        [](u32 value) { return machine->warp_max(value); },
        [] { machine->pause(); },
        []() -> u64 { return std::chrono::steady_clock::now().time_since_epoch().count(); },
        [](u32 offset, u32 bytes, bool write) { return machine->shared(offset, bytes, write); },
        [](int rank, u32 offset, u32 bytes) { return machine->base() + machine->locate(rank, offset, bytes); },
        [](const void* address, u32 bytes, bool write) { machine->global(address, bytes, write); },
        [](u32 offset, const void* from) { machine->copy_async(offset, from); },
        [] { ++machine->self().groups; },
        [](int pending) { machine->land_copies(pending); }};
    machine->scheduler_ = from.fctx;
    machine->entry_(machine->plan_.params(), &hooks);
    machine->self().done = true;
    machine->suspend();
  }

  Fiber& self() { return fibers_[id_]; }
  void suspend() { scheduler_ = jump_fcontext(scheduler_, nullptr).fctx; }

  template <typename... Parts>
  void fault(const Parts&... parts) {
    fault_ = cat(parts...);
    suspend();
  }

  void pause() {
    if (stopwatch_.seconds() > longest_wait_seconds)
      fault("deadlock: it has been polling for ", longest_wait_seconds, " s");
    if (random_.one_in(std::ssize(ready_) + 1)) std::this_thread::yield();
    ready_.push_back(id_);
    suspend();
  }

  /// `purpose` is 0 for a barrier.
  void meet(Meeting& meeting, int purpose) {
    if (!meeting.waiting.empty() && meeting.purpose != purpose) fault("deadlock: its warp has diverged at a shuffle");
    meeting.purpose = purpose;
    meeting.waiting.push_back(id_);
    if (std::ssize(meeting.waiting) == meeting.size) {
      if (purpose == 0) meeting.last_barrier = ++time_;
      ready_.insert(ready_.end(), meeting.waiting.begin(), meeting.waiting.end());
      meeting.waiting.clear();
    }
    suspend();
  }

  void barrier(Scope scope) {
    if (scope == Scope::cluster) return meet(cluster_, 0);
    meet(scope == Scope::warp ? warps_[id_ / wave_size_] : blocks_[id_ / threads_], 0);
  }

  /// What each lane of a warp offered.
  struct Offers {
    const Fiber* lanes;
    int turn;
    u32 operator()(int lane) const { return lanes[lane].offered[turn]; }
  };

  Offers offer(u32 value, int purpose) {
    if (purpose > wave_size_) fault("a shuffle reaches beyond its warp");
    const int turn = self().shuffles++ % 2;
    self().offered[turn] = value;
    meet(warps_[id_ / wave_size_], purpose);
    return {&fibers_[id_ - id_ % wave_size_], turn};
  }

  u32 warp_max(u32 value) {
    const Offers offers = offer(value, -1);
    for (int lane = 0; lane < wave_size_; ++lane) value = std::max(value, offers(lane));
    return value;
  }

  bool races_with(const Access& earlier) const {
    if (earlier.thread < 0 || earlier.thread == id_ || earlier.time < cluster_.last_barrier) return false;
    if (earlier.thread / threads_ != id_ / threads_) return true;
    if (earlier.time < blocks_[id_ / threads_].last_barrier) return false;
    return earlier.thread / wave_size_ != id_ / wave_size_ || earlier.time >= warps_[id_ / wave_size_].last_barrier;
  }

  u8* base() { return reinterpret_cast<u8*>(shared_.data()); }

  std::size_t locate(int rank, u32 offset, u32 bytes) {
    const auto size = static_cast<u32>(plan_.block.shared_bytes);
    if (offset >= size || bytes > size - offset || rank >= plan_.block.cluster) {
      fault("shared-memory overrun: ", bytes, " bytes at ", offset, ", of ", size);
    }
    if (offset % bytes != 0) fault("a misaligned access of ", bytes, " bytes of shared memory, at ", offset);
    return std::size_t{size} * (rank < 0 ? id_ / threads_ : rank) + offset;
  }

  /// Faults if the access races with one in the byte's past, and otherwise returns that past with the access in it.
  Shadow after_access(Shadow shadow, u32 offset, bool write) {
    if (shadow.in_flight) fault("race on shared memory at ", offset, " with a copy that has not been waited for");
    for (const Access& other : {shadow.write, write ? shadow.reads[0] : Access{}, write ? shadow.reads[1] : Access{}}) {
      if (races_with(other)) fault("race on shared memory at ", offset, " with thread ", other.thread % threads_);
    }
    if (write) return {{time_, id_}};
    const bool another_warp = shadow.reads[0].thread / wave_size_ != id_ / wave_size_;
    if (another_warp || !races_with(shadow.reads[1])) shadow.reads[1] = shadow.reads[0];
    shadow.reads[0] = {time_, id_};
    return shadow;
  }

  /// The bytes of an access nearly always share their past, which is then checked once.
  u8* shared(u32 offset, u32 bytes, bool write) {
    const std::size_t at = locate(-1, offset, bytes);
    Shadow before = shadows_[at], after = after_access(before, offset, write);
    for (Shadow& shadow : std::span(shadows_).subspan(at, bytes)) {
      if (shadow != before) after = after_access(before = shadow, offset, write);
      shadow = after;
    }
    return base() + at;
  }

  void global(const void* address, u32 bytes, bool write) {
    const std::uintptr_t begin = address_of(address);
    if (begin % bytes != 0) fault("a misaligned access of ", bytes, " bytes of global memory");
    if (std::ranges::none_of(memory_,
                             [&](const Range& range) { return begin >= range.begin && begin + bytes <= range.end; })) {
      fault(write ? "a write" : "a read", " of ", bytes, " bytes outside every tensor");
    }
  }

  void mark_in_flight(u32 offset, bool in_flight) {
    const std::size_t at = locate(-1, offset, vector_size);
    for (Shadow& shadow : std::span(shadows_).subspan(at, vector_size)) shadow.in_flight = in_flight;
  }

  void copy_async(u32 offset, const void* from) {
    global(from, vector_size, false);
    shared(offset, vector_size, true);
    mark_in_flight(offset, true);
    self().copies.push_back({offset, from, self().groups});
  }

  void land_copies(int pending) {
    for (auto& copies = self().copies; !copies.empty() && copies[0].group < self().groups - pending;
         copies.pop_front()) {
      mark_in_flight(copies[0].offset, false);
      std::memcpy(shared(copies[0].offset, vector_size, true), copies[0].from, vector_size);
    }
  }

  Entry entry_;
  const Plan& plan_;
  int wave_size_;
  int threads_;
  const std::vector<Range>& memory_;
  Random random_;

  std::vector<Chunk> shared_;
  std::vector<Shadow> shadows_;
  std::vector<Fiber> fibers_;
  std::unique_ptr<char[]> stacks_;
  std::vector<Meeting> warps_;
  std::vector<Meeting> blocks_;
  Meeting cluster_;

  std::vector<int> ready_;
  int id_ = 0;  // Of the running thread, within the cluster.
  u32 time_ = 0;
  fcontext_t scheduler_ = nullptr;
  Stopwatch stopwatch_;
  std::string fault_;
};

}  // namespace

void run_grid(Entry entry, const Plan& plan, int wave_size, const std::vector<Range>& memory, u64 seed) {
  Machine instance(entry, plan, wave_size, memory, seed);
  for (i64 block = 0; block < plan.blocks; block += plan.block.cluster) instance.run_cluster(block);
}

}  // namespace emulator
