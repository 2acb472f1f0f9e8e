// rope on a GPU: T(a * cos - b * sin) and T(b * cos + a * sin).
//
// Partners: an interleaved pair lies in one Vector. Where the columns of a NeoX pair differ in one bit, the other is in
//           another of the lane's Vectors, or one shuffle away. Any other pair meets in shared memory.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/rope.h"

namespace rt::builtin {

template <typename Spec>
class Rope : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::T;
  using Own = typename Spec::Turning;
  using Table = typename Own::Table;
  using Column = RopeColumn<Own>;
  using Segment = SegmentOf<Spec>;
  using Place = Columns<Spec, Side::in>;

  static constexpr bool is_neox = Own::style == RopeStyle::neox;
  static constexpr int axes = Own::is_multimodal ? position_axes : 1;

  /// The neighbouring columns that turn alike, and the frequencies that they have.
  static constexpr int piece = Own::in_vectors ? Row::length : 1;
  static constexpr int frequencies = is_neox ? piece : max(piece / 2, 1);

 public:
  RT_FN Rope(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), tile_(tile), columns_(tile) {}

  RT_FN void start(const Params& params) {
    const RopeParams& own = params.rope;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis)
      positions_[axis].own[0] =
          Index(own.positions, row_offset(own.positions.tensor, tile_, 0) + axis * own.axis_stride);
  }

  /// A few rows wait for the table while a norm adds them up. Many would lose more by the registers that this takes.
  RT_FN void prepare(const Params& params, Step /*step*/) {
#pragma unroll
    for (int i = 0; i < Spec::elements && Spec::few_rows; i += piece) read_angles(params.rope, i);
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) {
    const Row partners = partners_of(rows[0]);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
#pragma unroll
      for (int first = v * Row::length; first < (v + 1) * Row::length; first += piece) {
        if constexpr (!Spec::few_rows) read_angles(params.rope, first);
        turn(first, rows[0], partners, values + first % Row::length);
      }
      rows[0].vectors[v] = narrow_to_vector<T>(values);
    }
#pragma unroll
    for (const auto& position : positions_) position.count_bad(params.rope.positions, tile_, step);
  }

 private:
  /// A tile starts where a head does.
  RT_FN Column column_of(int i) const {
    return Column((Own::head_dim != 0 ? 0 : tile_.column) + columns_.first + Place::offset(i));
  }

  /// A missing position is read as the first, so that no load needs a branch.
  RT_FN void read_angles(const RopeParams& own, int i) {
    const u32 frequency = column_of(i).frequency;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      const Index& position = positions_[axis].own[0];
      const bool exists = position.has_row(own.positions);
      const Table* const from =
          static_cast<const Table*>(own.table) + (exists ? position.row() : 0) * own.table_stride + frequency;
      f32 cosines[frequencies], sines[frequencies];
      load_run<frequencies>(from, cosines);
      load_run<frequencies>(from + Column::half, sines);
      const u32 keep = kept(exists ? ~0U : 0), fill = kept(exists ? 0 : position.missing_bits());
      const auto mended = [&](f32 value) { return bit_cast<f32>((bit_cast<u32>(value) & keep) | fill); };
#pragma unroll
      for (int k = 0; k < frequencies; ++k) {
        if (axis != 0 && load_index(own.axes, own.axes_are_wide, frequency + k) != axis) continue;
        cosines_[i + k] = mended(cosines[k]);
        sines_[i + k] = mended(sines[k]);
      }
    }
  }

  RT_FN void turn(int first, const Row& row, const Row& partners, f32* results) const {
    const Column column = column_of(first);
    const f32 sign = column.is_first ? -1 : 1;
#pragma unroll
    for (int k = 0; k < piece; ++k) {
      const bool is_in_vector = !is_neox && Own::in_vectors;
      const int angle = first + (is_in_vector ? k / 2 : k);
      const f32 other = (is_in_vector ? row[first + (k ^ 1)] : partners[first + k]) * sines_[angle];
      // The product with the sign is exact, so this rounds as an add or a subtraction does.
      const f32 turned =
          multiply_add(other, is_in_vector ? (k % 2 == 0 ? -1 : 1) : sign, row[first + k] * cosines_[angle]);
      results[k] = column.turns ? turned : row[first + k];
    }
  }

  RT_FN Row partners_of(const Row& row) const {
    Row partners = row;
    if constexpr (Own::meets_in_shared_memory) {
      exchange(partners);
    } else if constexpr (is_neox) {
      constexpr int half = Column::half, across_lanes = Segment::stretch * Spec::lanes;
      constexpr int other_element = half < Segment::stretch ? half : half / across_lanes * Segment::stretch;
#pragma unroll
      for (int v = 0; v < Row::count; ++v) {
        partners.vectors[v] = row.vectors[v ^ other_element / Row::length];
#pragma unroll
        for (int word = 0; word < 4 && other_element == 0; ++word)
          partners.vectors[v].word[word] = shuffle_xor(row.vectors[v].word[word], half / Segment::stretch);
      }
    }
    return partners;
  }

  /// The team's columns lie in the scratch in their own order. Lanes beyond the row's end take no part.
  RT_FN void exchange(Row& row) const {
    constexpr bool is_lanes = Spec::team == TeamKind::lanes;
    const u32 team_start = is_lanes ? thread_index() / Spec::lanes * Segment::columns : 0;
    const auto place = [&](int offset) {
      return Shared{Spec::reduction_bytes + team_start * u32{sizeof(f32)} + (columns_.first + offset) * u32{sizeof(T)}};
    };
    const auto barrier = [] { is_lanes ? wave_barrier() : block_barrier(); };
    barrier();
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      if (columns_.has(v * Row::length)) place(Place::offset(v * Row::length)).store(row.vectors[v]);
    }
    barrier();
#pragma unroll
    for (int i = 0; i < Spec::elements; i += piece) {
      if (!columns_.has(i)) continue;
      const Shared partner = place(Place::offset(i) + column_of(i).to_partner());
      if constexpr (Own::in_vectors) {
        row.vectors[i / Row::length] = partner.template load<Vector>();
      } else {
        replace_element(row.vectors[i / Row::length], i % Row::length, partner.template load<T>());
      }
    }
    barrier();
  }

  RT_FN static void replace_element(Vector& vector, int position, T value) {
    vector.word[position * sizeof(T) / 4] &= sizeof(T) == 4 ? 0 : position % 2 == 0 ? 0xffff0000 : 0xffff;
    set_element(vector, position, value);
  }

  const Tile& tile_;
  Place columns_;
  SharedIndices<Spec, 1> positions_[axes];
  f32 cosines_[Spec::elements];
  f32 sines_[Spec::elements];
};

}  // namespace rt::builtin
