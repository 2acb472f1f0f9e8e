#include "ops/rows/dequantize.h"

#include "ops/common.h"
#include "ops/rows/kernel.h"

namespace rtk::rows {
namespace {

/// Eight lanes with a Vector each store a whole 128-byte line, and 16 gain 1% where the row is known to fill them. A
/// warp takes all of an unaligned row's loose elements at once.
int lanes_of(const DequantizeVariant& variant, const Target& target) {
  if (!variant.aligned && !variant.is_short) return target.wave_size;
  return variant.n != 0 && variant.n % 256 == 0 ? 16 : 8;
}

}  // namespace

DequantizeVariant DequantizeVariant::of(const Preset& preset, const Problem& problem, const Target& target) {
  const i64 n = preset.get(problem, Option::n);
  const bool aligned = target.is_gpu() && problem.layout == Layout::dense && n % vector_bytes == 0;
  return {preset.dtype(problem, Option::dtype), quantizer_of(preset, problem), aligned,
          target.is_gpu() && !aligned && n <= longest_short_row};
}

/// block_n is the elements of a warp, or of a task on the CPU.
std::vector<Config> DequantizeVariant::candidates(const Target& target) const {
  if (!target.is_gpu()) return {{.block_n = 32768}};
  const int warp = target.wave_size;
  // On an H200, 16 elements a lane reach 0.93 to 0.96 of a copy, and 32 up to 0.03 less. An unaligned row has more to
  // work out for each span, and takes nearly twice the registers, so it needs more bytes in flight for each lane.
  return {{.block_n = (aligned ? 16 : 32) * warp, .num_warps = 128 / warp},
          {.block_n = (aligned ? 32 : 16) * warp, .num_warps = 128 / warp}};
}

Instance DequantizeVariant::instantiate(const Config& config, const Target& target) const {
  Spec spec;
  add_quantizer(spec.type("Out", out.dtype()), quantizer);
  std::string name = cat("dequantize_", name_of(quantizer), '_', out.dtype());
  if (!target.is_gpu()) {
    name += '_' + spec.fingerprint();
    return {{.block_n = config.block_n}, name, spec.instantiate("rows/cpu/dequantize.h", "CpuDequantize", name)};
  }

  const int elements = std::clamp(config.block_n / target.wave_size, 8, aligned ? 64 : 32);
  const Config used{.block_n = elements * target.wave_size, .num_warps = fit_warps(config.num_warps, target)};
  const int threads = used.num_warps * target.wave_size;
  spec.flag("aligned", aligned).constant("threads", threads);
  spec.constant("lanes", lanes_of(*this, target)).constant("elements", elements);
  spec.constant("n", n).flag("grid_has_every_team", n != 0 && target.max_blocks >= most_sized_teams);
  name += cat(aligned ? "" : "_unaligned", is_short ? "_short" : "", name_suffix(used), n != 0 ? cat("_n", n) : "", '_',
              spec.fingerprint());
  return {used, name, spec.instantiate("rows/gpu/dequantize.cuh", "Dequantize", name), {threads}};
}

void DequantizeVariant::share_out(const Config& config, const Target& target, int max_sms, device::RowParams& params,
                                  Plan& plan) const {
  std::swap(params.inputs[0], params.out);
  if (!target.is_gpu())
    return share_out_tasks({.in = out, .out = out, .quantizer = quantizer}, config.block_n, params, plan);
  const int lanes = lanes_of(*this, target);
  params.spans = divisor(ceil_div(params.n, i64{lanes} * (config.block_n / target.wave_size)));
  params.walkers = params.tokens * static_cast<i64>(params.heads.value * params.spans.value);
  plan.blocks = blocks_for(ceil_div(params.walkers, plan.block.threads / lanes), target, max_sms);
  params.starts_next_early = plan.is_dependent;
}

}  // namespace rtk::rows
