// The table that a warm call looks its kernel up in. Slots are only ever added, so reading takes no lock.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "base/once.h"
#include "core/backend.h"
#include "core/problem.h"
#include "engine/tuning_index.h"

namespace rtk {

/// A kernel as it is asked for, before the zeros of its config are filled in.
struct Request {
  const Op* op = nullptr;
  Variant variant;
  Config config;

  friend bool operator==(const Request&, const Request&) = default;
};

/// Remembers the first problem that it is shown, with no lock and no allocation.
class FirstProblem {
 public:
  enum class Noted : u8 { now, before, another };

  /// Problems with the same `tag`, which is not 0, count as one.
  Noted note(const Problem& problem, u64 tag = 1) {
    u64 held = tag_.load(std::memory_order_relaxed);
    if (held != 0 || !tag_.compare_exchange_strong(held, tag)) return held == tag ? Noted::before : Noted::another;
    problem_ = problem;
    written_.store(true, std::memory_order_release);
    return Noted::now;
  }

  const Problem* problem() const { return written_.load(std::memory_order_acquire) ? &problem_ : nullptr; }

 private:
  std::atomic<u64> tag_ = 0;
  std::atomic<bool> written_ = false;
  Problem problem_;
};

struct Slot {
  struct Key {
    Request request;
    Executor* executor = nullptr;
    u64 context = 0;

    u64 hash() const;
    friend bool operator==(const Key&, const Key&) = default;
  };

  /// The problems of this variant that were tuned, and the slot of each one's winning config.
  struct Tuned {
    Tuned(std::vector<Problem> problems, std::vector<Slot*> winners)
        : index(std::move(problems)), winners(std::move(winners)) {}

    TuningIndex index;
    std::vector<Slot*> winners;
  };

  explicit Slot(const Key& key) : key(key) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { delete tuned.load(); }

  void note_use(const Problem& problem) { used[problem.config == Config{} ? 0 : 1].note(problem); }

  const Key key;
  Slot* next = nullptr;
  Once<Kernel> kernel;
  std::atomic<const Tuned*> tuned = nullptr;  // Owned. Only in a slot with no config. Null if there are none.
  /// Its num_ctas is no way to a smaller cluster: the op raises it again, or it needs a compiler and there is none.
  std::atomic<bool> is_dead_end = false;
  std::array<FirstProblem, 2> used;  // A call that names this config needs another manifest line than one tuned to it.
};

class KernelTable {
 public:
  KernelTable() = default;
  KernelTable(const KernelTable&) = delete;
  KernelTable& operator=(const KernelTable&) = delete;
  ~KernelTable();

  Slot* find(const Slot::Key& key) const {
    Slot* slot = chains_[key.hash() % chains_.size()].load(std::memory_order_acquire);
    while (slot != nullptr && slot->key != key) slot = slot->next;
    return slot;
  }

  /// Returns the slot with that key: this one, or one that another thread added first.
  Slot& add(std::unique_ptr<Slot> slot);

  std::vector<Slot*> slots() const;

 private:
  std::array<std::atomic<Slot*>, 2048> chains_{};
};

inline u64 Slot::Key::hash() const {
  const Config& config = request.config;
  u64 mixed = address_of(request.op) + address_of(executor) * 3 + context * 5;
  for (const u64 word : request.variant.words()) mixed = (mixed ^ word) * 0x9e3779b97f4a7c15;
  for (const auto& [name, member] : config_fields) mixed = mixed * 31 + static_cast<u32>(config.*member);
  return mixed ^ mixed >> 29 ^ mixed >> 47;
}

}  // namespace rtk
