#include "ops/rows/dequantize.h"

#include "ops/common.h"
#include "ops/rows/kernel.h"

namespace rtk::rows {
namespace {

/// Eight lanes with a Vector each store a whole 128-byte line. With a byte's worth each, it takes a warp to. Lanes that
/// have many Vectors also work as a warp, which keeps the lines that it stores at once side by side.
int lanes_of(const DequantizeVariant& variant, const Config& config, const Target& target) {
  const bool has_many = variant.has_long_rows && config.block_n > 16 * target.wave_size;
  return variant.aligned && !has_many ? 8 : target.wave_size;
}

}  // namespace

DequantizeVariant DequantizeVariant::of(const Preset& preset, const Problem& problem, const Target& target) {
  const i64 n = preset.get(problem, Option::n);
  const bool aligned = target.is_gpu() && problem.layout == Layout::dense && n % vector_bytes == 0;
  return {preset.dtype(problem, Option::dtype), quantizer_of(preset, problem), aligned,
          aligned && n > longest_short_row};
}

/// block_n is the elements of a warp, or of a task on the CPU.
std::vector<Config> DequantizeVariant::candidates(const Target& target) const {
  if (!target.is_gpu()) return {{.block_n = 32768}};
  const int wave = target.wave_size;
  const auto with = [&](int elements) { return Config{.block_n = elements * wave, .num_warps = 128 / wave}; };
  if (!aligned) return {with(16), with(8)};
  // 16 elements a lane reach 0.96 of a copy on an H200. An e2m1 takes more instructions to widen, and needs 32 to share
  // the index arithmetic.
  if (quantizer.element.dtype() == DType::e2m1x2) return {with(32), with(16)};
  return {with(16), with(32)};
}

Instance DequantizeVariant::instantiate(const Config& config, const Target& target) const {
  Spec spec;
  add_quantizer(spec.type("Out", out.dtype()), quantizer);
  std::string name = cat("dequantize_", name_of(quantizer), '_', out.dtype());
  if (!target.is_gpu())
    return {{.block_n = config.block_n}, name, spec.instantiate("rows/dequantize_cpu.h", "CpuDequantize", name)};

  const int elements = std::clamp(config.block_n / target.wave_size, 8, aligned ? 64 : 16);
  const Config used{.block_n = elements * target.wave_size, .num_warps = fit_warps(config.num_warps, target)};
  const int threads = used.num_warps * target.wave_size;
  spec.flag("aligned", aligned).constant("threads", threads);
  spec.constant("lanes", lanes_of(*this, used, target)).constant("elements", elements);
  name += cat(aligned ? "" : "_unaligned", name_suffix(used));
  return {used, name, spec.instantiate("rows/dequantize.cuh", "Dequantize", name), {threads}};
}

void DequantizeVariant::share_out(const Config& config, const Target& target, int max_sms, device::RowParams& params,
                                  Plan& plan) const {
  std::swap(params.inputs[0], params.out);
  if (!target.is_gpu())
    return share_out_tasks({.in = out, .out = out, .quantizer = quantizer}, config.block_n, params, plan);
  const int lanes = lanes_of(*this, config, target);
  params.spans = divisor(ceil_div(params.n, i64{lanes} * (config.block_n / target.wave_size)));
  params.walkers = params.tokens * static_cast<i64>(params.heads.value * params.spans.value);
  plan.blocks = blocks_for(ceil_div(params.walkers, plan.block.threads / lanes), target, max_sms);
}

}  // namespace rtk::rows
