// Doing slow work once, however many threads ask. A failure is not remembered: the next caller tries again.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "base/exit_gate.h"
#include "base/fork_gate.h"

namespace rtk {

/// One value, made on first use. Once it exists, `get` is a single atomic load.
template <typename Value>
class Once {
 public:
  /// `make` returns a std::unique_ptr to the value.
  template <typename Make>
  Value& get(const Make& make) {
    if (Value* const value = peek()) return *value;
    const NoFork no_fork;
    const std::unique_lock lock = lock_unless_exiting(mutex_);
    if (!owner_) {
      owner_ = make();
      value_.store(owner_.get(), std::memory_order_release);
      guard_present_statics();  // Opening a compiler, compiling and loading all come through here.
    }
    return *owner_;
  }

  Value& get() {
    return get([] { return std::make_unique<Value>(); });
  }

  /// Null until the value exists.
  Value* peek() const { return value_.load(std::memory_order_acquire); }

 private:
  std::timed_mutex mutex_;
  std::unique_ptr<Value> owner_;
  std::atomic<Value*> value_ = nullptr;
};

/// One value for each key. Threads that want the same key wait for the first; other keys go ahead.
template <typename Key, typename Value>
class OncePerKey {
 public:
  /// `make` returns the value.
  template <typename Make>
  const Value& get(const Key& key, const Make& make) {
    return slot(key).get([&] { return std::make_unique<Value>(make()); });
  }

  Once<Value>& slot(const Key& key) {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    return slots_[key];
  }

 private:
  std::mutex mutex_;
  std::map<Key, Once<Value>> slots_;
};

}  // namespace rtk
