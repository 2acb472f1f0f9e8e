// The all-reduce of one Vector, and a lane's share of the norm that may follow. GPUs and the CPU both run these.
//
// One-shot: every rank sends a Vector to every rank, and each sums them.
// Two-shot: every rank sends it to its owner, which sums, rounds and sends the result to every rank.
// Either way the thread that has a Vector waits only for the threads that have the same one on other ranks.
#pragma once

#include "all_reduce/params.h"
#include "common/formats.h"
#include "common/lamport.h"

namespace rt::builtin {

/// Vector `index` of a row of n. What lies beyond the end reads as +0.0, and is not written.
template <typename T>
RT_FN Vector read_part(const AllReduceParams& params, const T* row, u64 index) {
  const i64 first = index * vector_length<T>;
  if (params.aligned && first + vector_length<T> <= params.n) return load<Vector>(row + first);
  Vector part{};
#pragma unroll
  for (int i = 0; i < vector_length<T>; ++i) {
    if (first + i < params.n) set_element(part, i, load<T>(row + first + i));
  }
  return part;
}

template <typename T>
RT_FN void write_part(const AllReduceParams& params, T* row, u64 index, const Vector& part) {
  const i64 first = index * vector_length<T>;
  if (params.aligned && first + vector_length<T> <= params.n) return store(row + first, part);
#pragma unroll
  for (int i = 0; i < vector_length<T>; ++i) {
    if (first + i < params.n) store(row + first + i, element_of<T>(part, i));
  }
}

template <typename T>
class Exchange {
 public:
  RT_FN explicit Exchange(const AllReduceParams& params)
      : lamport(params.view, !params.exchanges           ? 0
                             : params.shard_vectors != 0 ? 2
                                                         : 1),
        params_(params) {}

  RT_FN Vector input(i64 row, u64 index) const {
    return without_negative_zero<T>(
        read_part(params_, static_cast<const T*>(params_.x) + row * params_.x_stride, index));
  }

  RT_FN void send(i64 row, u64 index, const Vector& mine) const {
    const u64 at = row * params_.row_vectors + index;
    if (params_.shard_vectors != 0)
      return lamport.send(owner(at), 0, params_.view.rank * params_.shard_vectors + within_shard(at), mine);
    broadcast(0, params_.view.rank * total() + at, mine);
  }

  /// The middle of a two-shot exchange.
  RT_FN void sum_if_owned(i64 row, u64 index) {
    const u64 at = row * params_.row_vectors + index;
    if (params_.shard_vectors != 0 && owner(at) == params_.view.rank)
      broadcast(1, at, gather(within_shard(at), params_.shard_vectors));
  }

  /// NaNs once the exchange has failed.
  RT_FN Vector sum(i64 row, u64 index) {
    const u64 at = row * params_.row_vectors + index;
    if (!params_.exchanges) return nccl_has_ended ? not_numbers() : input(row, index);
    if (params_.shard_vectors == 0) return gather(at, total());
    Vector result[1];
    return lamport.receive(1, at, 0, 1, owner(at), result) ? result[0] : not_numbers();
  }

  RT_FN void rotate() const {
    const bool two_shot = params_.shard_vectors != 0;
    lamport.rotate({params_.view.world * (two_shot ? params_.shard_vectors : total()), two_shot ? total() : 0});
  }

  Lamport lamport;
  bool nccl_has_ended = false;

 private:
  RT_FN static Vector not_numbers() { return {{0x7fff7fff, 0x7fff7fff, 0x7fff7fff, 0x7fff7fff}}; }
  RT_FN u64 total() const { return params_.m * params_.row_vectors; }
  RT_FN u32 owner(u64 at) const { return static_cast<u32>(at / shard_run) % params_.view.world; }
  RT_FN u64 within_shard(u64 at) const {
    return u64{static_cast<u32>(at / shard_run) / params_.view.world} * shard_run + at % shard_run;
  }

  RT_FN void broadcast(u32 stage, u64 at, const Vector& vector) const {
#pragma unroll
    for (u32 peer = 0; peer < max_ranks; ++peer) {
      if (peer < params_.view.world) lamport.send(peer, stage, at, vector);
    }
  }

  /// Summed in f32 in rank order, and rounded once.
  RT_FN Vector gather(u64 at, u64 step) {
    Vector parts[max_ranks];
    if (!lamport.receive(0, at, step, params_.view.world, 0, parts)) return not_numbers();
    f32 sums[vector_length<T>], next[vector_length<T>];
    widen_vector<T>(parts[0], sums);
#pragma unroll
    for (u32 rank = 1; rank < max_ranks; ++rank) {
      if (rank >= params_.view.world) break;
      widen_vector<T>(parts[rank], next);
#pragma unroll
      for (int i = 0; i < vector_length<T>; ++i) sums[i] += next[i];
    }
    return without_negative_zero<T>(narrow_to_vector<T>(sums));
  }

  const AllReduceParams& params_;
};

/// One of the `norm_lanes` lanes of a row, which takes every norm_lanes-th Vector. Each step is followed by a reduction
/// over the lanes. The first Vector stays in registers; any others are read back from where they were written.
template <typename T>
class NormLane {
  static constexpr int length = vector_length<T>;

 public:
  /// Returns the sum of the squares of h.
  RT_FN f32 add_residual(const AllReduceParams& params, Exchange<T>& exchange, i64 row, u32 lane) {
    T* const residual = static_cast<T*>(params.residual) + row * params.residual_stride;
    if (lane < params.row_vectors) read_weight(params, lane);
    f32 squares = 0;
#pragma unroll 1
    for (u64 index = lane; index < params.row_vectors; index += norm_lanes) {
      const Vector before = read_part(params, residual, index);
      const Vector h = add_vectors<T>(exchange.sum(row, index), before);
      write_part(params, residual, index, h);
      if (index == lane) first_ = h;
      f32 values[length];
      widen_vector<T>(h, values);
#pragma unroll
      for (const f32 value : values) squares += value * value;
    }
    return squares;
  }

  /// Returns the largest magnitude of the output.
  RT_FN f32 normalise(const AllReduceParams& params, i64 row, u32 lane, f32 squares) {
    const f32 inverse = 1 / square_root(squares / static_cast<f32>(params.n) + params.eps);
    f32 largest = 0;
#pragma unroll 1
    for (u64 index = lane; index < params.row_vectors; index += norm_lanes) {
      f32 values[length];
      widen_vector<T>(index == lane
                          ? first_
                          : read_part(params, static_cast<T*>(params.residual) + row * params.residual_stride, index),
                      values);
      if (index != lane) read_weight(params, index);
#pragma unroll
      for (int i = 0; i < length; ++i) values[i] = values[i] * inverse * weight_[i];
      const Vector out = narrow_to_vector<T>(values);
      write_part(params, static_cast<T*>(params.out) + row * params.out_stride, index, out);
      if (index == lane) first_ = out;
      widen_vector<T>(out, values);
#pragma unroll
      for (const f32 value : values) largest = max_magnitude(largest, value);
    }
    return largest;
  }

  RT_FN void quantize(const AllReduceParams& params, i64 row, u32 lane, f32 largest) const {
    if (params.q_type == 0) quantize_to<e4m3>(params, row, lane, largest);
    if (params.q_type == 1) quantize_to<e5m2>(params, row, lane, largest);
    if (params.q_type == 2) quantize_to<e4m3fnuz>(params, row, lane, largest);
    if (params.q_type == 3) quantize_to<e5m2fnuz>(params, row, lane, largest);
  }

 private:
  RT_FN void read_weight(const AllReduceParams& params, u64 index) {
    if (!params.wide_weight)
      return widen_vector<T>(read_part(params, static_cast<const T*>(params.weight), index), weight_);
#pragma unroll
    for (int i = 0; i < length; i += 4) {
      widen_vector<f32>(read_part(params, static_cast<const f32*>(params.weight), (index * length + i) / 4),
                        weight_ + i);
    }
  }

  template <typename Q>
  RT_FN void quantize_to(const AllReduceParams& params, i64 row, u32 lane, f32 largest) const {
    const typename Format<Q>::Group group(largest, {});
    if (lane == 0) store(params.scales + row * params.scales_stride, group.scale());
#pragma unroll 1
    for (u64 index = lane; index < params.row_vectors; index += norm_lanes) {
      f32 values[length];
      widen_vector<T>(
          index == lane ? first_ : read_part(params, static_cast<T*>(params.out) + row * params.out_stride, index),
          values);
      u8* const to = static_cast<u8*>(params.q) + row * params.q_stride + index * length;
      const i64 room = params.n - index * length;
#pragma unroll
      for (int i = 0; i < length; i += 4) {
        const u32 word = group.template encode<4>(values + i);
        if (params.aligned && i + 4 <= room) {
          store(to + i, word);
          continue;
        }
#pragma unroll 1
        for (int byte = 0; byte < 4 && i + byte < room; ++byte) store(to + i + byte, static_cast<u8>(word >> 8 * byte));
      }
    }
  }

  Vector first_;
  f32 weight_[length];
};

}  // namespace rt::builtin
