#include "base/fork_gate.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace rtk {
namespace {

// Plain counters, because a lock that was held across fork() cannot be trusted in the child. Waiting is rare enough
// to be done by sleeping.
std::atomic<int> holders = 0;
std::atomic<int> forks = 0;
std::atomic<int> generation = 1;
thread_local int depth = 0;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

int held_here() { return depth > 0 ? 1 : 0; }

void before_fork() {
  ++forks;
  while (holders > held_here()) pause_briefly();
}

void after_fork_in_parent() { --forks; }

void after_fork_in_child() {
  ++generation;
  forks = 0;
  holders = held_here();
}

}  // namespace

NoFork::NoFork() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); });
  if (depth++ > 0) return;
  for (++holders; forks > 0; ++holders) {
    --holders;
    pause_briefly();
  }
}

NoFork::~NoFork() {
  if (--depth == 0) --holders;
}

int fork_generation() { return generation; }

}  // namespace rtk
