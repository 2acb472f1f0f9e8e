#include "base/exit_gate.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <tuple>

#include "base/lasting_statics.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace rtk {
namespace {

/// Longer than any compile. It ends the wait for a holder that is stuck, as in a logger that never returns.
constexpr double longest_wait_seconds = 30;

/// Time for the remaining exit handlers to run, before a latecomer gets an error that its thread may not catch.
constexpr double latecomer_seconds = 5;

std::atomic<int> holders = 0;

std::atomic<bool> exiting = false;
std::atomic<const Stopwatch*> since_drained = nullptr;
thread_local int depth = 0;
thread_local bool is_exiting_thread = false;

constexpr std::chrono::milliseconds brief_pause{10};

void pause_briefly() { std::this_thread::sleep_for(brief_pause); }

bool is_worth_waiting() {
  const int held_here = depth > 0 ? 1 : 0;  // A signal handler or a logger may call exit().
  return holders > held_here;
}

void close_and_drain() {
  if (exiting) return;
  is_exiting_thread = true;
  exiting = true;
  for (const Stopwatch wait; is_worth_waiting() && wait.seconds() < longest_wait_seconds;) pause_briefly();
  since_drained = new Stopwatch;
}

/// The thread lets go while it sleeps, or it and exit() would wait for each other.
[[noreturn]] void turn_away() {
  const int held_here = depth > 0 ? 1 : 0;
  holders -= held_here;
  while (!is_exiting_thread && (since_drained == nullptr || since_drained.load()->seconds() < latecomer_seconds)) {
    pause_briefly();
  }
  holders += held_here;
  fail(ErrorKind::unavailable, "the process is exiting, so nothing more can be compiled or loaded");
}

/// A library that is being opened may have made static objects that are newer than our last handler. exit() destroys
/// its own thread's thread-local objects before any static one, which is the only chance to get ahead of those.
struct ExitWatch {
  ExitWatch() = default;
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch() {
    if (holders > 0) guard_present_statics();
  }
};

void watch_this_thread() { thread_local const ExitWatch watch; }

/// The thread that loads the library is nearly always the one that returns from main.
[[gnu::constructor]] void watch_from_the_start() {
  guard_present_statics();
  watch_this_thread();
}

}  // namespace

NoExit::NoExit() {
  if (depth == 0) {
    ++holders;
    if (exiting) {
      --holders;
      turn_away();
    }
    watch_this_thread();
  }
  ++depth;
}

NoExit::~NoExit() {
  if (--depth == 0) --holders;
}

bool is_exiting() { return exiting; }

std::unique_lock<std::timed_mutex> lock_unless_exiting(std::timed_mutex& mutex) {
  while (!mutex.try_lock_for(brief_pause)) {
    if (exiting && depth > 0) turn_away();
  }
  return {mutex, std::adopt_lock};
}

void before_compiling() {
  if (exiting) turn_away();
  // A compiler makes static objects as it goes, which exit() would destroy before it reached our handler.
  make_new_statics_last({"libLLVM", "libclang-cpp", "libnvrtc", "libhiprtc", "libamd_comgr", "librtkernels_llvm"});
}

void guard_present_statics() { std::ignore = std::atexit(close_and_drain); }

}  // namespace rtk
