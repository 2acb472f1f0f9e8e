// dst = src, or dst = op(dst, src), for contiguous rows of any length and alignment, still with aligned Vectors.
//
// Writing:  a unit is an aligned Vector of the destination. Those that stick out of a row go element by element.
// Reading:  a unit's bytes lie in two aligned Vectors of the source, and are shifted out of them in registers.
#pragma once

#include "common/unaligned.cuh"
#include "copy/gpu.cuh"

namespace rt::device {

template <typename Spec>
class RaggedCopy {
 public:
  using Params = CopyParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
    constexpr u32 per_block = threads * Spec::per_thread;
#pragma unroll 1
    for (u64 first = u64{block_index()} * per_block + thread_index(); first < params.units;
         first += u64{block_count()} * per_block) {
      Piece pieces[Spec::per_thread];
#pragma unroll
      for (u32 k = 0; k < Spec::per_thread; ++k) pieces[k].read(params, first + k * threads);
#pragma unroll
      for (const Piece& piece : pieces) piece.write();
    }
  }

 private:
  using T = typename Spec::T;
  static constexpr auto how = static_cast<Combine>(Spec::combine);
  static constexpr int length = vector_length<T>;

  class Piece {
   public:
    RT_FN void read(const Params& params, u64 unit) {
      if (unit >= params.units) return;
      const auto at = params.locate(unit);
      const int lead = static_cast<int>(misalignment<sizeof(Vector)>(static_cast<T*>(params.dst) + at.dst));
      const i64 column = static_cast<i64>(divide(unit, params.sizes[0]).remainder) * length - lead;
      begin_ = column < 0 ? lead : 0;
      end_ = static_cast<int>(min<i64>(params.row_length - column, length));
      to_ = static_cast<T*>(params.dst) + at.dst - lead;
      if (how != Combine::assign && is_whole()) old_ = load<Vector>(to_);
      source_.read(params.src, params.src_span, at.src - lead, begin_, end_);
    }

    RT_FN void write() const {
      const Vector value = source_.value();
      if (is_whole()) return store(to_, combine_vectors<how, T>(old_, value));
#pragma unroll
      for (int e = 0; e < length; ++e) {
        if (e < begin_ || e >= end_) continue;
        store(to_ + e, combine<how>(how != Combine::assign ? load<T>(to_ + e) : T{}, element_of<T>(value, e)));
      }
    }

   private:
    RT_FN bool is_whole() const { return end_ - begin_ == length; }

    UnalignedVector<T> source_;
    Vector old_{};
    T* to_ = nullptr;
    int begin_ = 0;  // The elements that are inside the row.
    int end_ = 0;
  };
};

}  // namespace rt::device
