// The sanitizers' options that every run of the tests needs.

// hipRTC gives each thread that compiles a signal stack from the heap, which ASan would try to unmap as its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() { return "use_sigaltstack=0"; }

// It also keeps a few blocks for each such thread.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) const char* __lsan_default_suppressions() {
  return "leak:libhiprtc\n";
}
