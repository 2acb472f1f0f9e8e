// The arithmetic of a quantising transpose on a GPU, for one thread's share of one matrix: fp8(src * inv_scale), and
// max |src|.
#pragma once

#include "common/formats.h"
#include "common/gpu.cuh"
#include "transpose/params.h"

namespace rt::device {

template <typename In, typename Out>
class Converter {
 public:
  RT_FN Converter(const QuantizingParams& params, i64 matrix)
      : amax_(params.amax + matrix * params.amax_stride),
        seen_(amax_ != nullptr ? load<i32>(amax_) : 0),
        group_(0, {params.inv_scale != nullptr ? load<f32>(params.inv_scale + matrix * params.inv_scale_stride) : 1}) {}

  RT_FN Out operator()(In raw) {
    const f32 value = widen(raw);
    largest_ = max_magnitude(largest_, value);
    return {static_cast<u8>(group_.template encode<1>(&value))};
  }

  RT_FN auto operator()(const Vector& raw) {
    f32 values[vector_length<In>];
    widen_vector<In>(raw, values);
#pragma unroll
    for (const f32 value : values) largest_ = max_magnitude(largest_, value);
    Words<vector_length<In> / 4> words;
#pragma unroll
    for (int i = 0; i < vector_length<In> / 4; ++i) words.word[i] = group_.template encode<4>(values + 4 * i);
    return words;
  }

  /// Every lane calls it. A wave offers its maximum unless what was there is as large, which soon it nearly always is.
  RT_FN void offer_maximum() const {
    const auto bits = static_cast<i32>(wave_max(bit_cast<u32>(largest_)));
    if (amax_ != nullptr && bits > seen_ && thread_index() % wave_size == 0) atomic_max(amax_, bits);
  }

 private:
  i32* amax_;
  i32 seen_;
  typename Format<Out, ScaleRule::given>::Group group_;
  f32 largest_ = 0;
};

}  // namespace rt::device
