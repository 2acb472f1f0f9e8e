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

/// A request's machine code, which any thread can get. Only one that has the context can load it.
struct Compiled {
  Instance instance;
  const std::string* code;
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

  bool is_loaded() const { return kernel.peek() != nullptr; }

  const Key key;
  Slot* next = nullptr;
  Once<Compiled> compiled;
  Once<Kernel> kernel;
  std::atomic<const Tuned*> tuned = nullptr;  // Owned. Only in a slot with no config. Null if there are none.
  /// Its num_ctas is no way to a smaller cluster: the op raises it again, or it needs a compiler and there is none.
  std::atomic<bool> is_dead_end = false;
  std::atomic<bool> is_warmed = false;  // Calls leave it at that, and ask for no sized kernel.

  // For compiling in the background.
  std::atomic<int> queued_in = 0;          // The fork_generation() whose queue has it, or 0.
  std::atomic<bool> is_asked_for = false;  // By a call, and not only as a guess at later ones.
  std::atomic<bool> has_failed = false;
  std::atomic<int> sizes = 0;  // How many sized forms of it have been queued.

  // A general variant's slot begins a list of the kernels that calls have loaded, which may stand in for each other.
  std::atomic<Slot*> first_relative = nullptr;
  Slot* next_relative = nullptr;
  std::atomic<bool> is_listed = false;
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
