// act_and_mul on the CPU: T(T(act(x)) * up).
#pragma once

#include "rows/cpu/activation.h"
#include "rows/cpu/chain.h"

namespace rt::builtin {

template <typename Spec>
class ActAndMul : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  RT_FN explicit ActAndMul(const typename Spec::Params& params)
      : Stage<Spec>(params), limit_(narrow<T>(params.clamp)), at_limit_(activation_.of(&limit_, 1)[0]) {}

  /// As the first stage, it looks the gates up straight from memory.
  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& inputs, Place place) const {
    const auto [column, count, writes] = place;
    T gates[pair_lanes], ups[pair_lanes];
    if constexpr (!Spec::reads_x) store(+gates, values);
    const Pair product = activated(Spec::reads_x ? inputs.address(0, column, count, gates) : gates, count) *
                         multiplicand(inputs.address(Spec::up_input, column, count, ups), count);
    return may_be_output<Spec> ? pack<T>(product) : pack_any_nan<T>(product);
  }

 private:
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
    return Spec::Gated::activation == Activation::swiglu_oai ? round_to<T>(up + 1) : up;
  }

  CpuActivation<Spec::Gated::activation, T> activation_;
  T limit_;
  f32 at_limit_;  // What every gate above the limit gives.
};

}  // namespace rt::builtin
