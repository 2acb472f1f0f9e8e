#include "api/status.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "base/types.h"

namespace rtk {
namespace {

/// Each thread's last message. A thread_local string would be gone by the time that an exit handler called in.
pthread_key_t last_error() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, std::free);
    return made;
  }();
  return key;
}

}  // namespace

rt_status report_exception() noexcept {
  const auto keep = [](rt_status status, const char* message) noexcept {
    std::free(pthread_getspecific(last_error()));
    pthread_setspecific(last_error(), strdup(message));
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return keep(static_cast<rt_status>(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(RT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(RT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep(RT_INTERNAL_ERROR, "an exception of unknown type");
  }
}

}  // namespace rtk

const char* rt_last_error() {
  const void* const message = pthread_getspecific(rtk::last_error());
  return message != nullptr ? static_cast<const char*>(message) : "";
}
