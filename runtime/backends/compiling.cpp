#include "backends/compiling.h"

#include <pthread.h>

#include <cstring>
#include <exception>

#include "base/text.h"

namespace rtk {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers(strings.size() + 1);
  for (std::size_t at = 0; at < strings.size(); ++at) pointers[at] = strings[at].c_str();
  return pointers;
}

void on_large_stack(const std::function<void()>& work) {
  constexpr std::size_t stack_bytes = 16 << 20;  // Twice what clang asks for.
  struct Job {
    const std::function<void()>& work;
    std::exception_ptr thrown;
  } job{work, nullptr};
  const auto run = [](void* given) -> void* {
    Job& mine = *static_cast<Job*>(given);
    try {
      mine.work();
    } catch (...) {
      mine.thrown = std::current_exception();
    }
    return nullptr;
  };

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const int failure = pthread_create(&thread, &attributes, run, &job);
  pthread_attr_destroy(&attributes);
  if (failure != 0) fail(ErrorKind::out_of_memory, "cannot start a thread to compile on: ", std::strerror(failure));
  pthread_join(thread, nullptr);
  if (job.thrown) std::rethrow_exception(job.thrown);
}

}  // namespace rtk
