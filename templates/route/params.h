// What the host and the router's kernels agree on.
#pragma once

#include "common/base.h"

namespace rt::builtin {

enum class Scoring : u8 { softmax, sigmoid };

/// How the rows of the experts' input are laid out.
enum class ExpertLayout : u8 {
  none,
  packed,  // One expert's after another's, each padded to a multiple of `align`.
  masked,  // `capacity` for each expert.
  sorted,  // As packed, with a list of the choices that those rows stand for.
};

/// What a launch does. With few tokens the first does it all.
enum class RouteStep : u8 { choose, order, rows };

/// The tokens that a block puts in order at once. Each has a bit in a word for each expert.
constexpr int tokens_at_once = 32;

/// The outputs are contiguous. Indices are i32, or i64 where they are wide.
struct RouteParams {
  const void* logits;
  i64 logits_stride;
  u32 tokens;
  RouteStep step;
  bool map_is_wide;
  bool sizes_are_wide;
  u32 router_blocks;  // The first of the launch's. The rest are the recipe's.
  f32 factor;
  const void* bias;
  f32* weights;
  i32* ids;

  i32* rows;
  void* sizes;  // ends or counts.
  u32 local_experts;
  u32 capacity;  // Of an expert if the layout is masked, and else of them all.
  Divisor align;

  const void* expert_map;
  const u8* is_padding;
  i32* sorted_ids;
  i32* block_experts;
  i32* padded_total;
  u64* bad;  // Where a GPU counts experts that overflow, and numbers in the map that are too large.
};

/// A block's shared memory, in words: four for each expert, three more, and then one for each choice of its tokens.
RT_FN constexpr int words_before_slots(int experts) { return 4 * experts + 3; }
RT_FN constexpr int router_words(int experts, int k) { return words_before_slots(experts) + tokens_at_once * k; }

}  // namespace rt::builtin
