// add_residual on a GPU: T(T(v * residual_gate) + residual), which also goes to residual_out.
#pragma once

#include "rows/gpu/chain.cuh"

namespace rt::builtin {

template <typename Spec>
class AddResidual : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::T;
  using Gate = typename Spec::ResidualGate;
  using Wide = typename Spec::WideResidual;  // An f32 residual of 16-bit rows, which is none of the inputs.

 public:
  RT_FN AddResidual(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared),
        sums_(params.residual_out, tile, shared),
        gate_(gate_of(params), tile),
        wide_(wide_of(params), tile) {}

  RT_FN void prefetch() const { gate_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { gate_.start(); }

  RT_FN void prepare(const Params& params, Step step) {
    gate_.prepare(gate_of(params), step);
    wide_.prepare(wide_of(params), step);
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) {
    gate_.need();
#pragma unroll
    for (int v = 0; v < Row::count && Gate::exists; ++v)
      rows[0].vectors[v] = packed::multiply<T>(rows[0].vectors[v], gate_.vector(v));
    if constexpr (Spec::has_wide_sum) {
      add_in_f32(rows);
    } else {
#pragma unroll
      for (int v = 0; v < Row::count; ++v)
        rows[0].vectors[v] = packed::add<T>(rows[0].vectors[v], rows[Spec::residual_input].vectors[v]);
    }
    if constexpr (Wide::exists) {
      sums_.write(rows.wide_sum, step);
    } else {
      sums_.write(rows[0], step);
    }
    sums_.end_row(params.residual_out);
  }

 private:
  RT_FN static auto gate_of(const Params& params) {
    if constexpr (Gate::exists) {
      return params.residual_gate;
    } else {
      return nullptr;
    }
  }

  RT_FN static auto wide_of(const Params& params) {
    if constexpr (Wide::exists) {
      return params.residual;
    } else {
      return nullptr;
    }
  }

  RT_FN void add_in_f32(typename Base::Rows& rows) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i)
      rows.wide_sum[i] = rows[0][i] + (Wide::exists ? wide_[i] : rows[Spec::residual_input][i]);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) rows[0].vectors[v] = narrow_to_vector<T>(rows.wide_sum + v * Row::length);
  }

  RowWriter<Spec, Conditional<Wide::exists, f32, T>> sums_;
  Broadcast<Spec, Gate> gate_;
  Broadcast<Spec, Wide, true> wide_;
};

}  // namespace rt::builtin
