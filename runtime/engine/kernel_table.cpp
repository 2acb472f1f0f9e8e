#include "engine/kernel_table.h"

namespace rtk {

KernelTable::~KernelTable() {
  for (const Slot* slot : slots()) delete slot;
}

Slot& KernelTable::add(std::unique_ptr<Slot> slot) {
  std::atomic<Slot*>& chain = chains_[slot->key.hash() % chains_.size()];
  while (true) {
    slot->next = chain.load(std::memory_order_acquire);
    if (Slot* const present = find(slot->key)) return *present;
    if (chain.compare_exchange_strong(slot->next, slot.get())) return *slot.release();
  }
}

std::vector<Slot*> KernelTable::slots() const {
  std::vector<Slot*> all;
  for (const std::atomic<Slot*>& chain : chains_) {
    for (Slot* slot = chain.load(std::memory_order_acquire); slot != nullptr; slot = slot->next) all.push_back(slot);
  }
  return all;
}

}  // namespace rtk
