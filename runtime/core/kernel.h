// The stages of a kernel's life: a Variant is instantiated, compiled, loaded, and launched by a Plan.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <type_traits>

#include "base/types.h"
#include "core/source.h"
#include "core/target.h"
#include "core/tensor_map.h"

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

  const std::array<u64, 8>& words() const { return words_; }

  friend auto operator<=>(const Variant&, const Variant&) = default;

 private:
  std::array<u64, 8> words_{};
};

/// What an op works out when it instantiates a kernel, and needs again for each launch, in a struct of its own.
class KernelNotes {
 public:
  template <typename Notes>
  static KernelNotes of(const Notes& notes) {
    static_assert(sizeof(Notes) <= sizeof(bytes_) && std::is_trivially_copyable_v<Notes>);
    KernelNotes kept;
    std::memcpy(kept.bytes_.data(), &notes, sizeof(notes));
    return kept;
  }

  template <typename Notes>
  Notes as() const {
    Notes notes;
    std::memcpy(static_cast<void*>(&notes), bytes_.data(), sizeof(notes));
    return notes;
  }

 private:
  std::array<std::byte, 320> bytes_{};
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
  SourceFile header{};  // One more file that it may include.
  bool counts_bad_indices = false;
  KernelNotes notes{};
};

/// A binary that is loaded into one context.
struct Function {
  void* handle = nullptr;
  int blocks_per_multiprocessor = 1;  // At the instance's full BlockShape.
  int max_cluster = INT32_MAX;        // A MIG slice or a green context may hold fewer blocks than a cluster asks for.
  int static_shared_bytes = 0;        // What its own __shared__ variables take from a block's shared memory.

  /// The same count for blocks of fewer warps, with shared memory in proportion. 0 where it is not known.
  std::array<u8, max_block_threads / 32> smaller_blocks{};

  int blocks_of(int warps) const { return std::max<int>(smaller_blocks.at(warps - 1), blocks_per_multiprocessor); }
};

struct Kernel {
  Variant variant;
  Config config;
  BlockShape block;
  Function function;
  u64* bad_indices = nullptr;  // Where it counts them, if it is a GPU kernel that reads indices or addresses.
  KernelNotes notes{};
};

/// One launch. A kernel has a single parameter, a struct that the host and the template share.
class Plan {
 public:
  i64 blocks = 0;  // On the CPU: tasks.
  BlockShape block;
  bool is_dependent = false;  // The caller has asked for a programmatic dependent launch.

  // A call may take several launches of its kernel. The op is asked for a plan of each, until one says it is the last.
  int phase = 0;
  bool is_last = true;

  /// A call's own launches always overlap, since each waits for the one before. Its neighbours in the stream overlap it
  /// only if the caller has asked.
  bool starts_early() const { return is_dependent || phase > 0; }
  bool starts_next_early() const { return is_dependent || !is_last; }

  // NOLINTNEXTLINE(*-member-init): the arrays are large, and only what has been appended is read.
  explicit Plan(const BlockShape& shape) : block(shape) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Adds a value to the parameter, where a struct would have its next member.
  template <typename Value>
  Value& append(const Value& value) {
    return *new (room_for<Value>()) Value(value);
  }

  template <typename Params>
  Params& emplace() {
    return *new (room_for<Params>()) Params{};
  }

  /// Fills in a tensor map within the parameter. Its descriptor is left for the backend to encode.
  void describe(rt::device::TensorMap& map, const DerivedMap& derived) {
    map.tile = derived.tile;
    descriptors_.at(descriptor_count_++) = {&map.descriptor, derived.fields};
  }

  struct PendingDescriptor {
    rt::device::Descriptor* place;
    DescriptorFields fields;
  };

  std::span<const PendingDescriptor> descriptors() const { return std::span(descriptors_).first(descriptor_count_); }
  const void* params() const { return params_.data(); }
  std::size_t params_size() const { return round_up(static_cast<i64>(size_), static_cast<i64>(alignment_)); }

 private:
  template <typename Value>
  void* room_for() {
    static_assert(std::is_trivially_copyable_v<Value>);
    alignment_ = std::max(alignment_, alignof(Value));
    size_ = round_up(static_cast<i64>(size_), alignof(Value)) + sizeof(Value);
    return &params_.at(size_ - 1) - (sizeof(Value) - 1);
  }

  std::size_t size_ = 0;
  std::size_t alignment_ = 1;
  std::size_t descriptor_count_ = 0;
  std::array<PendingDescriptor, 8> descriptors_;
  alignas(128) std::array<std::byte, 3584> params_;
};

}  // namespace rtk
