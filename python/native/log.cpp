#include "log.h"

#include <pthread.h>

#include <memory>
#include <thread>

#include "interpreter.h"
#include "rt/runtime.h"

namespace rtpy {

struct Log::Line {
  int level;
  std::string message;
  Line* next;
};

void Log::start() {
  rt::detail::check(rt_set_logger(take, nullptr));
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop));
  pthread_atfork(nullptr, nullptr, [] { has_courier_ = false; });
}

void Log::take(void* /*user*/, int level, const char* message) noexcept {
  try {
    auto* const line = new Line{level, message, waiting_.load()};
    while (!waiting_.compare_exchange_weak(line->next, line)) {
    }
    if (WithoutGil::is_within() || has_courier_.exchange(true)) return;
    std::thread([] {
      const PyGILState_STATE state = sleeping_at_exit(PyGILState_Ensure);
      do {
        deliver();
        has_courier_ = false;
      } while (waiting_.load() != nullptr && !has_courier_.exchange(true));
      PyGILState_Release(state);
    }).detach();
  } catch (const std::exception&) {
    has_courier_ = false;  // The next call delivers what is waiting.
  }
}

void Log::deliver_waiting() noexcept {
  static constinit Helper write_log("write_log");
  const nb::error_scope raised_so_far;
  Line* oldest = nullptr;
  for (Line* line = waiting_.exchange(nullptr); line != nullptr;) {
    Line* const older = std::exchange(line->next, oldest);
    oldest = std::exchange(line, older);
  }
  while (oldest != nullptr) {
    const std::unique_ptr<Line> line(std::exchange(oldest, oldest->next));
    try {
      write_log(nb::int_(line->level), to_message(line->message));
    } catch (nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) {
        PyErr_SetInterrupt();
      } else {
        error.discard_as_unraisable("the log of rtkernels");
      }
    }
  }
}

/// From here on Python may be gone, so the library writes to standard error itself.
void Log::stop() {
  const WithoutGil released;
  rt::reset_logger();
  while (has_courier_) std::this_thread::yield();
}

}  // namespace rtpy
