#include "ops/hadamard_kernels.h"

#include "core/source.h"
#include "ops/common.h"

namespace rtk {
namespace {

using device::Team;
using Rows = HadamardVariant::Rows;

constexpr int usual_elements = 32;
constexpr int most_elements = 64;
constexpr int most_cluster = 8;
constexpr int float_bytes = 4;

/// Up to this many threads, a block has the registers to keep a factor beside each element.
constexpr int roomy_threads = 640;
constexpr int roomy_columns = roomy_threads * usual_elements;
constexpr int short_columns = 8192;
constexpr i64 streaming_bytes = 8 << 20;

int size_of(u8 dtype) { return rt::size_of(static_cast<DType>(dtype)); }
int vector_run(const HadamardOptions& options) {
  return vector_bytes / std::min(size_of(options.in), size_of(options.out));
}
bool by_row(const HadamardOptions& options) { return options.quantize && options.group == 0; }
bool has_vectors(const HadamardOptions& options) { return options.pre[0] != 0 || options.post[0] != 0; }

int bucket(i64 n, std::initializer_list<int> bounds) {
  const auto* const bound = std::ranges::lower_bound(bounds, n);
  return bound != bounds.end() ? *bound : 0;
}

/// What a config comes to, once it has been made to fit. Fitting a fitted config changes nothing.
struct Geometry {
  Team team = Team::lanes;
  int elements = 0;  // For each thread.
  int run = 0;
  int lanes = 0;
  int threads = 0;      // The most in a block.
  int thread_step = 0;  // A block has a multiple of this many.
  int cluster = 1;
  int scratch = 0;  // Floats of shared memory for each thread.
  bool finish_in_columns = false;
  bool stage_factors = false;
  int buffers = 0;
  int fixed_bytes = 0;  // Shared memory: this, and `thread_bytes` for each thread.
  int thread_bytes = 0;

  Geometry(const HadamardVariant& variant, const Config& config, const Target& target) {
    const HadamardOptions& options = variant.options;
    const int wave = target.wave_size;
    const int width = 1 << options.log_width;
    const i64 span =
        std::max<i64>(width, by_row(options) ? (variant.longest != 0 ? variant.longest : INT32_MAX) : options.group);
    elements = std::clamp(config.block_n / wave, std::max(8, width / max_block_threads), most_elements);
    // A row that the threads can hold is not read twice for the sake of fewer elements.
    const bool clustered = by_row(options) && target.has_clusters && config.num_ctas > 1;
    const i64 most_threads = i64{max_block_threads} * (clustered ? most_cluster : 1);
    while (span > elements * most_threads && span <= usual_elements * most_threads) elements *= 2;
    run = variant.aligned ? std::min(vector_run(options), elements / 2) : 1;
    // Eight lanes move whole 128-byte lines. Fewer waste less on a short row.
    const int least_lanes =
        !variant.aligned ? wave : std::min(variant.longest != 0 ? variant.longest / elements : 8, 8);
    threads = std::clamp(config.num_warps * wave, wave, max_block_threads);
    thread_step = std::max(width / elements, wave);

    if (span <= i64{elements} * wave) {
      lanes = std::max({static_cast<int>(span) / elements, least_lanes, 1});
    } else {
      lanes = std::clamp(width / elements, variant.aligned ? 8 : wave, wave);
      if (options.group != 0) lanes = std::clamp(options.group / elements, lanes, wave);
      if (clustered) cluster = config.num_ctas;
      const auto needed = [&] { return round_up(ceil_div(span, i64{elements} * cluster), thread_step); };
      while (needed() > max_block_threads && cluster > 1 && cluster < most_cluster) cluster *= 2;
      team = needed() <= max_block_threads ? Team::block : Team::looped;
      threads = team == Team::block ? static_cast<int>(needed()) : std::max(threads, thread_step);
      if (team == Team::looped) cluster = 1;
      if (options.quantize) fixed_bytes = device::maxima_bytes(threads / wave * cluster);
    }

    const int room = (target.shared_bytes - fixed_bytes) / threads;
    const int scratch_bytes = elements * float_bytes;
    if (thread_step > wave)
      scratch = std::min(elements, static_cast<int>(std::bit_floor(static_cast<u32>(room / float_bytes))));
    finish_in_columns = scratch == elements && !options.quantize && run >= 4 && threads <= elements * wave;
    // The fewer lanes a segment has, the fewer shuffles; but a thread should end with at least two neighbouring
    // columns.
    if (finish_in_columns) lanes = std::clamp(2 * threads / elements, std::max(8, 32 / run), wave);
    if (team != Team::looped && run * size_of(options.in) >= vector_bytes) {
      const int row_bytes = elements * size_of(options.in);
      buffers = std::min(config.num_stages - 1, (room - scratch * float_bytes) / row_bytes);
      thread_bytes = buffers * row_bytes;
    }
    stage_factors = options.pre[0] != 0 && keeps_factors() && room - thread_bytes >= scratch_bytes;
    if (stage_factors) scratch = elements;
    thread_bytes += scratch * float_bytes;
  }

  bool keeps_factors() const { return buffers > 0 && threads * std::max(elements, usual_elements) <= roomy_columns; }
};

void plan_on_cpu(const HadamardOptions& options, const Config& config, device::HadamardParams& params, Plan& plan) {
  params.span = by_row(options) ? params.n : std::max({config.block_n, options.group, 1 << options.log_width});
  params.spans = divisor(ceil_div(params.n, params.span));
  params.trips = std::max<i64>(config.block_n / std::min(params.span, params.n), 1);
  params.streaming = params.x != params.out && params.m * params.n * size_of(options.out) > streaming_bytes;
  plan.blocks = ceil_div(params.m, params.trips) * static_cast<i64>(params.spans.value);
}

}  // namespace

HadamardVariant classify_hadamard(const HadamardOptions& options, i64 m, i64 n, Layout layout, const Target& target) {
  HadamardVariant variant{options};
  if (!target.is_gpu()) return variant;
  variant.aligned = layout == Layout::dense && n % vector_run(options) == 0;
  if (!by_row(options)) {
    const bool may_be_short = std::max(1 << options.log_width, options.group) <= 128;
    variant.longest = variant.aligned && may_be_short ? bucket(n, {64, 128}) : 0;
  } else if (n <= 1024) {
    variant.longest = variant.aligned ? bucket(n, {64, 128, 256, 512, 1024}) : 1024;
  } else if (n <= roomy_columns) {
    const i64 some = n <= short_columns ? 1024 : 256;
    if (variant.aligned && m <= some) variant.rows = m <= 32 ? Rows::few : Rows::some;
    variant.longest = variant.rows != Rows::many ? bucket(n, {short_columns, roomy_columns}) : roomy_columns;
  } else if (target.has_clusters && variant.aligned) {
    variant.longest = bucket(n, {2 * roomy_columns, 4 * roomy_columns, 8 * roomy_columns});
  } else {
    variant.longest = bucket(n, {max_block_threads * usual_elements});
  }
  return variant;
}

std::vector<i64> hadamard_row_counts() { return sizes_across({.limits = {32, 256, 1024}}); }

std::vector<i64> hadamard_row_lengths(const HadamardOptions& options) {
  return sizes_across(
      {.limits = {64, 128, 256, 512, 1024, short_columns, roomy_columns, i64{max_block_threads} * usual_elements,
                  i64{2} * roomy_columns, i64{4} * roomy_columns, i64{8} * roomy_columns},
       .multiples = {vector_run(options)},
       .step = std::max(1 << options.log_width, options.group)});
}

std::vector<Config> hadamard_candidates(const HadamardVariant& variant, const Target& target) {
  if (!target.is_gpu()) return {{.block_n = 32768}, {.block_n = 8192}};
  const HadamardOptions& options = variant.options;
  const auto config = [&](int rows, int elements, int threads, int stages, int cluster = 1) {
    return Config{rows, elements * target.wave_size, threads / target.wave_size, stages, cluster};
  };
  if (!variant.aligned) return {config(1, usual_elements, 256, 1)};
  if (variant.rows == Rows::few) return {config(1, 8, 256, 1, most_cluster), config(1, 16, 256, 1)};
  if (variant.rows == Rows::some) return {config(1024, 16, 256, 2, variant.longest > short_columns ? 2 : 1)};
  const int width = 1 << options.log_width;
  const int elements = width > 8192 || width == 64 * target.wave_size ? most_elements : usual_elements;
  const Team team = Geometry(variant, config(1, elements, 128, 1, most_cluster), target).team;
  if (team == Team::looped) return {config(1, elements, 512, 1)};
  if (team == Team::block) {
    const int cluster = target.has_clusters ? std::max(variant.longest / roomy_columns, 1) : 1;
    // Short walks let the card even out its multiprocessors, where there are no factors to read at the start of each.
    const int rows =
        options.quantize || has_vectors(options) ? 1024 : std::clamp(width / 2048, 1, width > 16384 ? 8 : 4);
    // With more than one row ahead, memory serves the multiprocessors unevenly, and a quantiser cannot catch up. A wide
    // rotation would lose its second block.
    const int stages = (options.quantize && cluster == 1) || width > 8192 ? 2 : 3;
    const Config walking = config(rows, elements, 128, stages, cluster);
    // With no factors to keep and little to compute, a block for each row keeps memory busiest.
    const Config plain = config(1, most_elements, 128, 1, cluster);
    return has_vectors(options) || width > 1 ? std::vector{walking, plain} : std::vector{plain, walking};
  }
  const Config walking =
      options.quantize || width > 16 * target.wave_size ? config(8, elements, 128, 3) : config(4, 16, 128, 2);
  const Config plain = config(width >= 1024 ? 2 : 1, elements, 128, 1);
  return has_vectors(options) ? std::vector{walking, plain} : std::vector{plain, walking};
}

Instance instantiate_hadamard(std::string_view op, const HadamardVariant& variant, const Config& config,
                              const Target& target) {
  const HadamardOptions& options = variant.options;
  const auto type = [](u8 code) { return static_cast<DType>(code); };
  Spec spec;
  spec.type("In", type(options.in)).type("Out", type(options.out));
  spec.type("Pre0", type(options.pre[0])).type("Pre1", type(options.pre[1]));
  spec.type("Post0", type(options.post[0])).type("Post1", type(options.post[1]));
  spec.constant("width", 1 << options.log_width).flag("quantize", options.quantize).constant("group", options.group);
  Instance instance;
  instance.name = cat(op, '_', type(options.in), '_', type(options.out),
                      options.log_width != 0 ? cat("_h", 1 << options.log_width) : "",
                      options.group != 0 ? cat("_g", options.group) : "");
  if (!target.is_gpu()) {
    instance.config = {.block_n = config.block_n};
    instance.source = spec.instantiate("hadamard/cpu.h", "CpuHadamard", instance.name);
    return instance;
  }

  const Geometry geometry(variant, config, target);
  const bool sized_by_row = geometry.team == Team::block;
  instance.config = {geometry.team != Team::looped ? config.block_m : 0, geometry.elements * target.wave_size,
                     sized_by_row ? 0 : geometry.threads / target.wave_size, geometry.buffers + 1,
                     by_row(options) && geometry.team != Team::lanes && target.has_clusters ? geometry.cluster : 0};
  constexpr std::string_view teams[] = {"_lanes", "_block", "_looped"};
  Config compiled_in = instance.config;
  compiled_in.block_m = 0;
  instance.name +=
      cat(teams[static_cast<int>(geometry.team)], variant.aligned ? "" : "_unaligned", name_suffix(compiled_in));
  spec.constant("team", static_cast<int>(geometry.team))
      .constant("elements", geometry.elements)
      .constant("run", geometry.run);
  spec.constant("lanes", geometry.lanes)
      .constant("most_threads", geometry.threads)
      .constant("cluster", geometry.cluster);
  spec.flag("finish_in_columns", geometry.finish_in_columns).flag("stage_factors", geometry.stage_factors);
  spec.constant("scratch", geometry.scratch).constant("buffers", geometry.buffers);
  spec.flag("keep_factors", geometry.keeps_factors());
  instance.source = spec.instantiate("hadamard/gpu.cuh", "Hadamard", instance.name);
  instance.block = {geometry.threads, geometry.fixed_bytes + geometry.threads * geometry.thread_bytes,
                    geometry.cluster};
  return instance;
}

void plan_hadamard(const Kernel& kernel, const Target& target, int max_sms, device::HadamardParams& params,
                   Plan& plan) {
  const auto variant = kernel.variant.as<HadamardVariant>();
  const HadamardOptions& options = variant.options;
  if (!target.is_gpu()) return plan_on_cpu(options, kernel.config, params, plan);

  const Geometry geometry(variant, kernel.config, target);
  const bool by_lanes = geometry.team == Team::lanes;
  params.span = by_row(options) ? params.n
                                : std::max({1 << options.log_width, options.group, geometry.elements * geometry.lanes});
  const i64 spans = ceil_div(params.n, params.span);
  params.spans = divisor(spans);
  if (geometry.team == Team::block) {
    plan.block.threads = static_cast<int>(
        round_up(ceil_div(params.span, i64{geometry.elements} * geometry.cluster), geometry.thread_step));
    plan.block.shared_bytes = geometry.fixed_bytes + plan.block.threads * geometry.thread_bytes;
  }

  // A team walks down several rows only if it gains by that, and only as far as leaves every multiprocessor busy.
  const i64 per_block = by_lanes ? geometry.threads / geometry.lanes : 1;
  const int per_multiprocessor = kernel.function.blocks_per_multiprocessor * geometry.threads / plan.block.threads;
  const i64 resident =
      std::max<i64>(resident_blocks(per_multiprocessor, target, max_sms) / geometry.cluster, 1) * per_block;
  const i64 at_once = std::max<i64>(resident / spans, 1);
  const i64 rounds = ceil_div(params.m, at_once);
  const i64 most = geometry.team == Team::looped ? 1 : kernel.config.block_m;
  params.walkers =
      rounds <= most ? std::min(params.m, at_once) : ceil_div(params.m, ceil_div(rounds, ceil_div(rounds, most)));
  params.trips = ceil_div(params.m, params.walkers);
  params.full_walkers = params.m - (params.trips - 1) * params.walkers;
  params.x_step = params.trips > 1 ? params.walkers * params.x_stride : 0;
  params.out_step = params.trips > 1 ? params.walkers * params.out_stride : 0;
  const i64 wanted = ceil_div(params.walkers * spans, per_block) * geometry.cluster;
  plan.blocks = std::max<i64>(blocks_for(wanted, target, max_sms) / geometry.cluster, 1) * geometry.cluster;
}

}  // namespace rtk
