// What the stand-in GPU runtime was asked to do, for a test to read.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace stand_in {

struct Module {
  int place = 0;  // HIP's current device, or the number of CUDA's current context.
  std::string image;
  std::string kernel;
};

struct Launch {
  int place = 0;
  const Module* module = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  std::string arguments{};
  bool is_dependent = false;
  bool starts_next_early = false;  // By its second argument.
  unsigned cluster = 1;
};

using UserObject = std::unique_ptr<void, void (*)(void*)>;

struct State {
  int load_status = 0;
  int launch_status = 0;
  int loads_that_could_break_a_capture = 0;
  int open_handles = 0;
  int max_cluster = 8;          // The most blocks of a cluster that the context holds.
  int static_shared_bytes = 0;  // Of every function.
  const char* first_arch = "gfx942:sramecc+:xnack-";
  const char* second_arch = "gfx1100";
  bool native_atomics = true;  // These three are of the link between the two HIP devices.
  bool xgmi = true;
  int peer_status = 0;             // What enabling peer access returns.
  int visible_devices = 2;         // Only so many can be found by their PCI addresses.
  std::set<void*> uncached;        // Allocations that have not been freed.
  int unmapped_while_running = 0;  // IPC mappings that were closed with a launch not waited for.
  std::size_t largest_allocation = SIZE_MAX;
  bool is_capturing = false;  // Every HIP stream is, into one graph.
  std::vector<std::unique_ptr<UserObject>> held_by_graph;
  std::list<Module> modules;
  std::vector<Launch> launches;
};

/// It has two HIP devices, a gfx942 and a gfx1100, and one CUDA device.
inline constexpr int multiprocessors = 12;

}  // namespace stand_in
