#include "ops/common.h"

namespace rtk {
namespace {

constexpr int max_row_part = 1 << 18;
constexpr int max_tile_bytes = 256 << 10;
constexpr int max_warps = 32;
constexpr int max_stages = 16;
constexpr int max_cluster = 8;

void check_power_of_two(const Op& op, std::string_view name, int value, int most) {
  if (value != 0 && (!is_pow2(value) || value > most)) {
    op.refuse(name, " is ", value, "; it should be a power of two up to ", most, ", or 0 to have it chosen");
  }
}

}  // namespace

void check_given_config(const Op& op, const Config& config, int element_bytes) {
  check_power_of_two(op, "block_m", config.block_m, max_tile_side);
  check_power_of_two(op, "block_n", config.block_n, element_bytes != 0 ? max_tile_side : max_row_part);
  check_power_of_two(op, "num_warps", config.num_warps, max_warps);
  check_power_of_two(op, "num_ctas", config.num_ctas, max_cluster);
  if (config.tma < -1 || config.tma > 1)
    op.refuse("tma is ", config.tma, "; it should be 1, -1, or 0 to have it chosen");
  if (config.num_stages < 0 || config.num_stages > max_stages) {
    op.refuse("num_stages is ", config.num_stages, "; it should be from 1 to ", max_stages, ", or 0 to have it chosen");
  }
  if (const int bytes = config.block_m * config.block_n * element_bytes; bytes > max_tile_bytes) {
    op.refuse("a tile of block_m=", config.block_m, " by block_n=", config.block_n, " takes ", bytes >> 10,
              " KiB, which no shared memory holds; it should take at most ", max_tile_bytes >> 10, " KiB");
  }
}

std::string name_suffix(const Config& config) {
  std::string suffix;
  if (config.block_m != 0) suffix += cat('_', config.block_m);
  if (config.block_n != 0) suffix += cat(config.block_m != 0 ? 'x' : '_', config.block_n);
  if (config.num_warps != 0) suffix += cat("_w", config.num_warps);
  if (config.num_stages != 0) suffix += cat("_s", config.num_stages);
  if (config.num_ctas > 1) suffix += cat("_c", config.num_ctas);
  return suffix;
}

}  // namespace rtk
