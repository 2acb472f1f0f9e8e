// A function of a vendor library. They all return a status in which zero is success.
#pragma once

#include <string>

#include "base/shared_library.h"
#include "base/text.h"

namespace rtk {

/// A vendor library, and its words for its statuses.
class Vendor {
 public:
  explicit Vendor(const SharedLibrary::Search& search) : library(search) {}
  Vendor(const Vendor&) = delete;
  Vendor& operator=(const Vendor&) = delete;
  virtual ~Vendor() = default;

  /// Throws the error that a status of the function `name` stands for.
  [[noreturn]] virtual void fail_in(const char* name, int status) const = 0;

  const SharedLibrary library;
};

template <typename... Arguments>
class Entry {
 public:
  Entry(const Vendor* vendor, const char* name) : vendor_(vendor), name_(name) {
    vendor->library.bind(unchecked, name);
  }

  void operator()(Arguments... arguments) const {
    if (const int status = unchecked(arguments...); status != 0) vendor_->fail_in(name_, status);
  }

  int (*unchecked)(Arguments...) = nullptr;

 private:
  const Vendor* vendor_;
  const char* name_;
};

}  // namespace rtk
