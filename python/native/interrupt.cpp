#include "interrupt.h"

#include <atomic>
#include <chrono>
#include <csignal>

#include "interpreter.h"

namespace rtpy {
namespace {

using Handler = void (*)(int);

constinit Helper interrupt_raises("interrupt_raises");
std::atomic<Handler> pythons_handler = nullptr;
std::atomic<rt_communicator*> waiting = nullptr;

void on_interrupt(int signal) {
  // In this order, Python knows of the signal by the time that the call returns.
  pythons_handler.load()(signal);
  if (rt_communicator* communicator = waiting) rt_communicator_abort(communicator);
}

/// Puts our handler in front of Python's, where it stays. One that another library adds later is left alone.
bool install() {
  if (!nb::bool_(interrupt_raises())) return false;
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const Handler current = action.sa_handler;
  if (pythons_handler == nullptr && current != SIG_DFL && current != SIG_IGN && (action.sa_flags & SA_SIGINFO) == 0)
    pythons_handler = current;
  if (pythons_handler != nullptr && current == pythons_handler) {
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, nullptr);
  }
  return true;
}

/// Any `signal.signal` removes our handler. Asking takes longer than a small all-reduce, so calls in quick
/// succession share an answer.
bool arm() {
  using Clock = std::chrono::steady_clock;
  static thread_local Clock::time_point ask_again;
  static thread_local bool answer = false;
  if (const auto now = Clock::now(); now >= ask_again) {
    answer = install();
    ask_again = now + std::chrono::milliseconds(1);
  }
  return answer;
}

}  // namespace

AbortOnInterrupt::AbortOnInterrupt(rt_communicator* communicator) : is_armed_(arm()) {
  if (is_armed_) waiting = communicator;
}

AbortOnInterrupt::~AbortOnInterrupt() {
  if (is_armed_) waiting = nullptr;
}

}  // namespace rtpy
