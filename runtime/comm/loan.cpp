#include "comm/loan.h"

#include <sys/file.h>

#include <mutex>

#include "base/log.h"

namespace rtk {

struct Loan::Outstanding {
  std::mutex mutex;
  std::list<Lent> loans;
};

/// It is never destroyed: at exit its memory may still be mapped, and the driver may be gone.
Loan::Outstanding& Loan::outstanding() {
  static auto& all = *new Outstanding;
  return all;
}

bool Loan::Lent::is_claimed() const { return endless || flock(file.number(), LOCK_EX | LOCK_NB) != 0; }

Loan::Loan(SharedMemory memory, const Executor& executor, u64 context) : lent_(1) {
  Lent& lent = lent_.front();
  lent.memory = std::move(memory);
  lent.executor = &executor;
  lent.context = context;
}

Loan::~Loan() {
  if (!lent_.front().is_claimed()) return;
  const std::scoped_lock lock(outstanding().mutex);
  outstanding().loans.splice(outstanding().loans.end(), lent_);
}

void Loan::collect(const Executor& executor, u64 context) {
  std::vector<SharedMemory> ended;  // Freed after the lock is released, since freeing can wait for the device.
  const std::scoped_lock lock(outstanding().mutex);
  outstanding().loans.remove_if([&](const Lent& lent) {
    if (lent.executor != &executor || lent.context != context || lent.is_claimed()) return false;
    ended.push_back(lent.memory);
    return true;
  });
}

Claim::Claim(const AnonymousFile::Address& loan) {
  try {
    if (flock(file_.emplace(loan).number(), LOCK_SH | LOCK_NB) != 0) fail_on_file("lock", "a peer's memory");
  } catch (const Error& error) {
    file_.reset();
    log(LogLevel::info, "the ranks will keep their buffers until their processes end: ", error.what());
  }
}

/// Closing the file would not do, since a forked child shares its lock.
Claim::~Claim() {
  if (file_) flock(file_->number(), LOCK_UN);
}

}  // namespace rtk
