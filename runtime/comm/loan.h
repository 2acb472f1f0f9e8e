// Keeps GPU memory allocated while other processes map it, since to free it sooner is undefined in CUDA and HIP.
//
// Ranks end in any order, or die, so they cannot meet to agree on it. Instead each borrower holds a shared lock on a
// file of the lender's, which the system releases if the borrower dies.
#pragma once

#include <list>
#include <optional>

#include "base/anonymous_file.h"
#include "core/backend.h"

namespace rtk {

/// The lender's side.
class Loan {
 public:
  Loan(SharedMemory memory, const Executor& executor, u64 context);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  /// Lets go of the memory if nobody claims it. Otherwise it leaves that to `collect`, and does not wait.
  ~Loan();

  AnonymousFile::Address address() const { return lent_.front().file.address(); }

  /// For when a borrower could make no claim: the memory stays until this process ends.
  void never_end() { lent_.front().endless = true; }

  /// Lets go of what destroyed loans of the current context have left, where the claims have ended since.
  static void collect(const Executor& executor, u64 context);

 private:
  struct Lent {
    SharedMemory memory;
    const Executor* executor = nullptr;
    u64 context = 0;
    AnonymousFile file;
    bool endless = false;

    bool is_claimed() const;
  };
  struct Outstanding;
  static Outstanding& outstanding();

  std::list<Lent> lent_;  // Just one, in a list so that the destructor can pass it on without allocating.
};

/// A borrower's side. It is made before the memory is mapped, and destroyed after it is unmapped.
class Claim {
 public:
  explicit Claim(const AnonymousFile::Address& loan);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  /// False if the lender's file is out of reach, as it is from another container.
  bool is_held() const { return file_.has_value(); }

 private:
  std::optional<AnonymousFile> file_;
};

}  // namespace rtk
