// A template's geometry function that is written in Python, and the way back to the caller for what it raises.
#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <vector>

#include "interpreter.h"
#include "rt/rtkernels_c.h"

namespace rtpy {

/// The library asks for the geometry on every launch. This asks Python once for each choice and remembers the answer,
/// so that a warm call needs neither the GIL nor a lock. Once a template has it, it is never destroyed.
class Geometry {
 public:
  /// `function` takes a dict and returns (blocks, shared_bytes). The package keeps it alive, and this refers to it only
  /// weakly: a reference that outlived Python would keep the globals of the user's module from being finalised, and
  /// their open files from being flushed.
  explicit Geometry(nb::handle function) : function_(nb::weakref(function)) {}

  /// An rt_geometry_function. Any thread may call it, with or without the GIL.
  static const char* answer(void* self, const rt_choice* choice, rt_geometry* geometry) noexcept;

 private:
  struct Answer {
    std::vector<std::int64_t> choice;
    rt_geometry geometry;
    const Answer* next;
  };

  /// Enough for every token count that a server is likely to see. Any choice beyond these is asked about every time.
  static constexpr int most_answers = 16384;

  static constexpr std::size_t page_size = 64;
  using Page = std::array<std::atomic<const Answer*>, page_size>;

  std::atomic<const Answer*>& chain_of(std::size_t hash);
  rt_geometry find(const rt_choice& choice);
  rt_geometry ask(const rt_choice& choice) const;

  nb::object function_;
  // Chains only grow, at their heads. A page of heads is made when it is first needed, so a template that is hardly
  // called takes little memory.
  std::array<std::atomic<Page*>, page_size> pages_{};
  std::atomic<int> answers_ = 0;
};

/// To the library, an exception of a geometry function is only a message. This keeps the exception itself while the
/// thread is in the library, so that the caller gets it in place of the library's error.
class GeometryErrors {
 public:
  /// Calls `work`, with the GIL. The tuner skips a config whose geometry fails, so an exception is raised only if the
  /// work fails of it, or if it is a request to stop, such as KeyboardInterrupt.
  template <typename Work>
  static void raise_from(const Work& work) {
    GeometryErrors errors;  // NOLINT(misc-const-correctness): `keep` writes to it.
    try {
      work();
    } catch (const rt::Error& error) {
      errors.raise_if_behind(error);
      throw;
    }
    if (errors.asks_to_stop_) std::rethrow_exception(errors.kept_);
  }

  /// Throws a request to stop that a geometry function has raised within this thread's `raise_from`.
  static void check_stop();

  /// Within a handler for `error`.
  static void keep(const nb::python_error& error);

  GeometryErrors(const GeometryErrors&) = delete;
  GeometryErrors& operator=(const GeometryErrors&) = delete;

 private:
  GeometryErrors() : outer_(std::exchange(innermost_, this)) {}
  ~GeometryErrors() { innermost_ = outer_; }

  void raise_if_behind(const rt::Error& error) const;

  static inline thread_local GeometryErrors* innermost_ = nullptr;
  GeometryErrors* outer_;
  std::exception_ptr kept_;
  bool asks_to_stop_ = false;
};

}  // namespace rtpy
