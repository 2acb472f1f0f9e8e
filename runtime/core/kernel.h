// The stages of a kernel's life: a Variant is instantiated, compiled, loaded, and launched by a Plan.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <type_traits>

#include "base/types.h"

namespace rtk {

/// All that an op's choice of kernel depends on, in a struct of the op's own that nothing else looks into.
class Variant {
 public:
  template <typename Traits>
  static Variant of(const Traits& traits) {
    static_assert(sizeof(Traits) <= sizeof(words_) && std::has_unique_object_representations_v<Traits>,
                  "a variant is compared as bytes, so it must fit and have no padding");
    Variant variant;
    std::memcpy(variant.words_.data(), &traits, sizeof(traits));
    return variant;
  }

  template <typename Traits>
  Traits as() const {
    Traits traits;
    std::memcpy(static_cast<void*>(&traits), words_.data(), sizeof(traits));
    return traits;
  }

  const std::array<u64, 4>& words() const { return words_; }

  friend auto operator<=>(const Variant&, const Variant&) = default;

 private:
  std::array<u64, 4> words_{};
};

/// The most that one block of a kernel asks for.
struct BlockShape {
  int threads = 1;
  int shared_bytes = 0;
  int cluster = 1;  // Blocks in a cluster.
};

/// A template with its parameters filled in.
struct Instance {
  Config config;       // What the kernel really uses: a tile that does not fit the target has been lowered.
  std::string name;    // The entry point, as a profiler shows it.
  std::string source;  // With #include lines that name files under templates/.
  BlockShape block{};
};

/// A binary that is loaded into one context.
struct Function {
  void* handle = nullptr;
  int blocks_per_multiprocessor = 1;  // At the instance's full BlockShape.
};

struct Kernel {
  Variant variant;
  Config config;
  BlockShape block;
  Function function;
};

/// One launch. A kernel has a single parameter, a struct that the host and the template share.
class Plan {
 public:
  i64 blocks = 0;  // On the CPU: tasks.
  BlockShape block;

  explicit Plan(const BlockShape& shape) : block(shape) {}  // NOLINT(*-member-init): `params_` is set by `emplace`.

  template <typename Params>
  Params& emplace() {
    static_assert(sizeof(Params) <= sizeof(params_) && std::is_trivially_copyable_v<Params>);
    params_size_ = sizeof(Params);
    return *new (params_.data()) Params{};
  }

  const void* params() const { return params_.data(); }
  std::size_t params_size() const { return params_size_; }

 private:
  std::size_t params_size_ = 0;
  alignas(128) std::array<std::byte, 1024> params_;
};

}  // namespace rtk
