// The first stage of a row kernel on the CPU: x itself, its RMS norm, or a gated activation.
//
// A source has `start(row)`, and then `read(chunk, writes, ahead)` gives each chunk of that row in the type of the
// inputs. `writes` is false in a pass that only measures the row, and so must leave it as it is.
#pragma once

#include "rows/cpu/activation.h"
#include "rows/cpu/row.h"
#include "rows/cpu/sum.h"

namespace rt::builtin {

/// Whether a source's results may be stored as they are. If not, it need not choose which NaN it gives.
template <typename Spec>
constexpr bool may_be_output = Spec::width == 1 && Spec::order == 0 && !Spec::quantizes;

template <typename Spec>
class CpuPlainSource {
  using T = typename Spec::In;

 public:
  struct Buffers {};

  RT_FN CpuPlainSource(const RowParams& params, Buffers& /*buffers*/) : params_(params) {}

  RT_FN void start(RowIndex row) { x_ = row.in<const T>(params_.inputs[0]); }

  RT_FN const T* read(Chunk chunk, bool /*writes*/, const Lookahead<Spec>& /*ahead*/) const { return x_ + chunk.first; }

 private:
  const RowParams& params_;
  const T* x_ = nullptr;
};

template <typename Spec>
class CpuNormSource {
  using T = typename Spec::In;

 public:
  struct Buffers {
    alignas(line_bytes) T normed[Spec::chunk];
  };

  RT_FN CpuNormSource(const RowParams& params, Buffers& buffers) : params_(params), buffers_(buffers) {}

  /// Goes over the whole row, and stores its residual.
  RT_FN void start(RowIndex row) {
    const T* const x = row.in<const T>(params_.inputs[0]);
    const T* const residual = row.in<const T>(params_.inputs[1]);
    T* const sums = row.in<T>(params_.residual_out);
    const f32 squares = SumOfSquares<T>::of(params_.n, [&](i64 column, int count) RT_INLINE {
      Packed<T> h = load_packed(x + column, count);
      if constexpr (Spec::has_residual) {
        h = pack<T>(unpack<T>(h) + load_unpacked<T>(residual + column, count));
        store_first(sums + column, h, count);
      }
      return h;
    });
    r_ = 1 / square_root(squares / static_cast<f32>(params_.n) + params_.eps);
    h_ = Spec::has_residual ? sums : x;
    kept_ = row.in<T>(params_.normed);
  }

  RT_FN const T* read(Chunk chunk, bool writes, const Lookahead<Spec>& ahead) const {
    const auto* const weight = static_cast<const typename Spec::Weight*>(params_.weight) + chunk.first;
    in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
      ahead.prefetch(at);
      Pair unit = load_unpacked<T>(h_ + chunk.first + at, count) * r_;
      if constexpr (Spec::round_before_weight) unit = round_to<T>(unit);
      const Pair weighted = unit * (load_unpacked<T>(weight + at, count) + params_.weight_offset);
      const Packed<T> normed = any_nan_will_do ? pack_any_nan<T>(weighted) : pack<T>(weighted);
      store(buffers_.normed + at, normed);
      if (Spec::keeps_normed && writes) store_first(kept_ + chunk.first + at, normed, count);
    });
    return buffers_.normed;
  }

 private:
  static constexpr bool any_nan_will_do =
      !may_be_output<Spec> && !Spec::keeps_normed && is_same<typename Spec::Weight, T>;

  const RowParams& params_;
  Buffers& buffers_;
  const T* h_ = nullptr;
  T* kept_ = nullptr;
  f32 r_ = 0;
};

template <typename Spec>
class CpuGatedSource {
  using T = typename Spec::In;

 public:
  struct Buffers {
    alignas(line_bytes) T up[Spec::chunk];
    alignas(line_bytes) T products[Spec::chunk];  // They replace the gates, if those were gathered.
  };

  RT_FN CpuGatedSource(const RowParams& params, Buffers& buffers)
      : params_(params), buffers_(buffers), limit_(narrow<T>(params.clamp)), at_limit_(activation_.of(&limit_, 1)[0]) {}

  RT_FN void start(RowIndex row) { row_ = row; }

  RT_FN const T* read(Chunk chunk, bool /*writes*/, const Lookahead<Spec>& ahead) const {
    const T* const gate = contiguous(0, chunk, buffers_.products);
    const T* const up = contiguous(1, chunk, buffers_.up);
    in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
      ahead.prefetch(at);
      const Pair product = activated(gate + at, count) * multiplicand(up + at, count);
      store(buffers_.products + at, may_be_output<Spec> ? pack<T>(product) : pack_any_nan<T>(product));
    });
    return buffers_.products;
  }

 private:
  /// A chunk of gate or up, which is gathered unless its columns are neighbours already.
  RT_FN const T* contiguous(int input, Chunk chunk, T* to) const {
    const i64 stride = params_.column_strides[input];
    const T* const from = row_.in<const T>(params_.inputs[input]) + chunk.first * stride;
    if (stride == 1) return from;
    i64 at = 0;
    for (; stride == 2 && at + pair_lanes <= chunk.count; at += pair_lanes) {
      // The second load starts an element early, so that it ends with the last one that is ours.
      store(to + at,
            shuffle<pair_lanes>(load<Packed<T>>(from + 2 * at), load<Packed<T>>(from + 2 * at + pair_lanes - 1),
                                [](int lane) { return 2 * lane + lane / float_lanes; }));
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (; at < chunk.count; ++at) to[at] = from[at * stride];
    return to;
  }

  RT_FN Pair activated(const T* gate, int count) const {
    const Pair results = activation_.of(gate, count);
    if constexpr (!Spec::clamps) return results;
    return load_unpacked<T>(gate, count) > widen(limit_) ? Pair(at_limit_) : results;
  }

  RT_FN Pair multiplicand(const T* from, int count) const {
    const Pair limit = widen(limit_);
    Pair up = load_unpacked<T>(from, count);
    if constexpr (Spec::clamps) {
      up = up > limit ? limit : up;
      up = up < -limit ? -limit : up;
    }
    return Spec::activation == Activation::swiglu_oai ? round_to<T>(up + 1) : up;
  }

  const RowParams& params_;
  Buffers& buffers_;
  CpuActivation<Spec::activation, T> activation_;
  T limit_;
  f32 at_limit_;  // What every gate above the limit gives.
  RowIndex row_{};
};

template <typename Spec>
using CpuSource = Conditional<Spec::source == SourceKind::plain, CpuPlainSource<Spec>,
                              Conditional<Spec::source == SourceKind::norm, CpuNormSource<Spec>, CpuGatedSource<Spec>>>;

}  // namespace rt::builtin
