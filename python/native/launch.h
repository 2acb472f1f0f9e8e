// The options of a launch, from Python's two spellings of them.
#pragma once

#include "interpreter.h"
#include "rt/rtkernels_c.h"

namespace rtpy {

class Launch {
 public:
  /// `options` is a dict of the functions' launch keywords, or the list of integers that PyTorch's operators carry:
  /// max_sms, pdl, and then a config's fields.
  Launch(const char* op, nb::handle options);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  bool has_stream() const { return has_stream_; }
  void* stream() const { return c_.stream; }
  void set_stream(void* stream) {
    c_.stream = stream;
    has_stream_ = true;
  }

  void set_algorithm(int algorithm) { c_.algorithm = algorithm; }

  const rt_launch* c() const { return &c_; }

 private:
  void read_keyword(const char* name, nb::handle value);
  void read_list(nb::handle numbers);
  int integer(const char* name, nb::handle value) const;

  const char* op_;
  rt_config config_{};
  rt_launch c_{};
  bool has_stream_ = false;
};

/// A stream's handle, from a Python int.
inline void* to_stream(nb::handle number) { return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(number)); }

}  // namespace rtpy
