// Letting go of the GIL, taking it back and calling Python, in ways that survive the interpreter's exit.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <array>
#include <string>
#include <utility>

#include "log.h"
#include "rt/error.h"

namespace rtpy {

namespace nb = nanobind;

/// An exiting Python ends a daemon thread that asks for the GIL with pthread_exit. That unwinds the stack, which aborts
/// the process at the first destructor or `catch (...)`. So the thread sleeps instead, as Python 3.14 makes it do.
template <typename Body>
auto sleeping_at_exit(const Body& body) {
  try {
    return body();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() : outer_(state_) { release(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(outer_); }

  static bool is_within() { return state_ != nullptr; }

 private:
  friend class WithGil;

  static void release() { state_ = PyEval_SaveThread(); }
  static void acquire(PyThreadState* outer = nullptr) {
    sleeping_at_exit([&] { PyEval_RestoreThread(std::exchange(state_, outer)); });
    Log::deliver();
  }

  static inline thread_local PyThreadState* state_ = nullptr;
  PyThreadState* outer_;  // Not null in a geometry function, which has taken the GIL back in another way.
};

/// For a callback within a WithoutGil. The library calls back on the caller's thread.
class WithGil {
 public:
  WithGil() { WithoutGil::acquire(); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { WithoutGil::release(); }
};

/// Python code may let go of the GIL at any point, so every call of it goes through this.
template <typename... Handles>
nb::object call_python(nb::handle function, const Handles&... arguments) {
  const std::array<PyObject*, sizeof...(Handles)> list{arguments.ptr()...};
  PyObject* const result =
      sleeping_at_exit([&] { return PyObject_Vectorcall(function.ptr(), list.data(), list.size(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Runs the handlers of the signals that have arrived, and throws what they raise.
inline void check_signals() {
  if (sleeping_at_exit(PyErr_CheckSignals) != 0) throw nb::python_error();
}

/// A function of rtkernels._frameworks. It is looked up on first use, and never released.
class Helper {
 public:
  explicit constexpr Helper(const char* name) : name_(name) {}

  template <typename... Handles>
  nb::object operator()(const Handles&... arguments) {
    if (function_ == nullptr)
      function_ = nb::object(nb::module_::import_("rtkernels._frameworks").attr(name_)).release().ptr();
    return call_python(function_, arguments...);
  }

 private:
  const char* name_;
  PyObject* function_ = nullptr;
};

/// A message quotes paths and compilers, and may have been cut to a length, so it need not be valid UTF-8.
inline nb::object to_message(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

inline std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }
inline std::string repr_of(nb::handle object) { return nb::repr(object).c_str(); }

/// Which argument of which op, for errors.
struct ArgumentName {
  const char* op;
  const char* name;

  std::string says(const std::string& why) const { return std::string(op) + ": " + name + " " + why; }
  [[noreturn]] void refuse(const std::string& why) const {
    throw rt::Error(rt::ErrorKind::invalid_argument, says(why));
  }
};

}  // namespace rtpy
