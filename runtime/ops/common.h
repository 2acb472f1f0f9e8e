// What ops have in common: checks on types and configs, and the arithmetic of launches.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "common/base.h"
#include "core/op.h"

namespace rtk {

namespace device = rt::device;

inline constexpr std::initializer_list<DType> wide_floats{DType::f16, DType::bf16, DType::f32};
inline constexpr std::initializer_list<DType> fp8_types{DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz};

/// Refuses a type that is not one of `accepted`.
inline void check_dtype(const Op& op, std::string_view what, DType dtype, std::initializer_list<DType> accepted) {
  if (std::ranges::find(accepted, dtype) == accepted.end()) {
    op.refuse(what, " is ", dtype, "; it should be one of: ", join(accepted));
  }
}

inline constexpr int max_tile_side = 4096;

/// What a config may hold on every target, so that one which works on one machine is not an error on another.
/// `element_bytes` is the size of a tile's elements; 0 if the op has no tile.
void check_given_config(const Op& op, const Config& config, int element_bytes);
inline void check_config(const Op& op, const Config& config, int element_bytes) {
  if (config != Config{}) check_given_config(op, config, element_bytes);
}

/// As many of the warps as a block can have.
inline int fit_warps(int warps, const Target& target) { return std::min(warps, max_block_threads / target.wave_size); }

/// Blocks for work that a block loops over: as many as stay resident together, within the caller's cap.
inline i64 resident_blocks(i64 per_multiprocessor, const Target& target, int max_sms) {
  const bool capped = max_sms > 0 && max_sms < target.multiprocessors;
  return std::min(capped ? max_sms : per_multiprocessor * target.multiprocessors, target.max_blocks);
}

/// One block for each item of work, unless the caller's cap or the grid's limit says fewer. A cap on multiprocessors
/// can only be kept by launching no more blocks than that.
inline i64 blocks_for(i64 items, const Target& target, int max_sms) {
  if (!target.is_gpu()) return items;
  const bool capped = max_sms > 0 && max_sms < target.multiprocessors;
  return std::min(items, capped ? max_sms : target.max_blocks);
}

/// Gives a block of common/pipeline.cuh only the buffers that it will use.
inline void plan_pipeline(i64 items, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) {
  plan.blocks = blocks_for(items, target, max_sms);
  if (target.is_gpu() && plan.blocks == items) plan.block.shared_bytes /= kernel.config.num_stages;
}

inline device::Divisor divisor(i64 value) {
  const int shift = ceil_log2(value);
  const u64 multiplier =
      is_pow2(value) ? u64{1} << 63 : static_cast<u64>((__uint128_t{1} << (63 + shift)) / static_cast<u64>(value)) + 1;
  return {static_cast<u64>(value), multiplier, static_cast<u32>(shift)};
}

/// The type that stands for all of its size where only bytes are moved.
constexpr DType bytes_type(int size) {
  return size == 1 ? DType::u8 : size == 2 ? DType::i16 : size == 4 ? DType::i32 : DType::i64;
}

/// "_64x128_w8_s2": the end of a kernel's name.
std::string name_suffix(const Config& config);

/// A contiguous tensor with no address, for Op::arrange.
inline Tensor unplaced(DType dtype, const Dims& shape) { return {nullptr, dtype, shape, Device::cpu()}; }

}  // namespace rtk
