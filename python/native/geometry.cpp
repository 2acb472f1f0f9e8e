#include "geometry.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>

#include "rt/abi.h"

namespace rtpy {
namespace {

/// Unlike WithGil, it serves a thread that did not come from this module, such as one of a C program that found the
/// template by its name.
class WithGilOnAnyThread {
 public:
  WithGilOnAnyThread() {
    // The thread that is finalising Python can still run it, as a __del__ that calls a template needs.
    if (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr)
      throw std::runtime_error("it is a Python function, and Python has exited");
    state_ = sleeping_at_exit(PyGILState_Ensure);
  }
  WithGilOnAnyThread(const WithGilOnAnyThread&) = delete;
  WithGilOnAnyThread& operator=(const WithGilOnAnyThread&) = delete;
  ~WithGilOnAnyThread() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

std::size_t hash_of(std::span<const std::int64_t> values) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace

const char* Geometry::answer(void* self, const rt_choice* choice, rt_geometry* geometry) noexcept {
  return rt::detail::failure_of([&] { *geometry = static_cast<Geometry*>(self)->find(*choice); });
}

std::atomic<const Geometry::Answer*>& Geometry::chain_of(std::size_t hash) {
  std::atomic<Page*>& place = pages_[hash % page_size];
  Page* page = place.load();
  if (page == nullptr) {
    auto fresh = std::make_unique<Page>();
    if (place.compare_exchange_strong(page, fresh.get())) page = fresh.release();
  }
  return (*page)[hash / page_size % page_size];
}

rt_geometry Geometry::find(const rt_choice& choice) {
  // A template's choices all have the same names, so the values tell them apart.
  const std::span values(choice.values, static_cast<std::size_t>(choice.count));
  std::atomic<const Answer*>& chain = chain_of(hash_of(values));
  for (const Answer* known = chain.load(); known != nullptr; known = known->next) {
    if (std::ranges::equal(known->choice, values)) return known->geometry;
  }
  // Threads that meet a new choice together may each ask, since one that waited for another could deadlock with it.
  const rt_geometry geometry = ask(choice);
  if (answers_ >= most_answers) return geometry;
  ++answers_;
  auto* const fresh = new Answer{{values.begin(), values.end()}, geometry, chain.load()};
  while (!chain.compare_exchange_weak(fresh->next, fresh)) {
  }
  return geometry;
}

rt_geometry Geometry::ask(const rt_choice& choice) const {
  const WithGilOnAnyThread held;
  try {
    const nb::object function = call_python(function_);
    if (function.is_none())
      throw std::runtime_error("it is a Python function, and its Template is gone or Python is exiting");
    nb::dict values;
    for (int at = 0; at < choice.count; ++at) values[choice.names[at]] = choice.values[at];
    const auto [blocks, shared_bytes] = nb::cast<std::pair<std::int64_t, std::int64_t>>(call_python(function, values));
    return {blocks, shared_bytes};
  } catch (const nb::python_error& error) {
    GeometryErrors::keep(error);
    throw std::runtime_error(repr_of(error.value()));
  }
}

void GeometryErrors::check_stop() {
  if (innermost_ != nullptr && innermost_->asks_to_stop_) std::rethrow_exception(innermost_->kept_);
}

void GeometryErrors::keep(const nb::python_error& error) {
  if (innermost_ == nullptr || innermost_->asks_to_stop_) return;
  innermost_->asks_to_stop_ = !error.matches(PyExc_Exception);
  // A search in which every config fails reports the first failure.
  if (!innermost_->kept_ || innermost_->asks_to_stop_) innermost_->kept_ = std::current_exception();
}

void GeometryErrors::raise_if_behind(const rt::Error& error) const {
  const bool is_of_geometry = std::string_view(error.what()).find(": its geometry failed: ") != std::string_view::npos;
  if (kept_ && (asks_to_stop_ || is_of_geometry)) std::rethrow_exception(kept_);
}

}  // namespace rtpy
