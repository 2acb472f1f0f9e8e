// dequantize: codes times their scales. It shares the quantiser's formats, and has kernels of its own.
#include "ops/ops.h"
#include "ops/rows/format/arguments.h"
#include "ops/rows/reference/row.h"
#include "ops/rows/schedule/launch.h"

namespace rtk {
namespace {

using namespace rows;

constexpr int longest_short_row = 768;

struct Traits {
  TypeCode out;
  Quantizer quantizer;
  bool aligned = false;   // Every row of q and of out is whole Vectors' worth of columns, on their boundary.
  bool is_short = false;  // Rows are not aligned, and would leave much of a warp idle.
  u8 unused = 0;
  int n = 0;  // In a sized variant, the length of every row. Such rows have no heads.
};

/// Eight lanes with a Vector each store a whole 128-byte line, and 16 gain 1% where the row is known to fill them. A
/// warp takes all of an unaligned row's loose elements at once.
int lanes_of(const Traits& traits, const Target& target) {
  if (!traits.aligned && !traits.is_short) return target.wave_size;
  return traits.n != 0 && traits.n % 256 == 0 ? 16 : 8;
}

/// A base, so that it exists before the Op that points into it. `out` has the shape that a quantiser's x has.
struct Declared {
  static FormatArguments declare_format(Declarations& declare) {
    declare.begin("quantize", false);
    return {declare, Operand::Role::input};
  }

  Declared() { declared.output_x("out"); }

  Declarations declared{{"q, scales, out, *, format, group, scale_layout, inv_scale, per_matrix, group_rows",
                         "dtype q=to m heads n group format scales scale_layout inv_scale per_matrix group_rows"},
                        true};
  FormatArguments format = declare_format(declared);
  Option group_rows = declared.option({"group_rows", Field::Kind::integer, 0});
};

class Dequantize final : Declared, public Op {
 public:
  Dequantize() : Op(declared.signature("dequantize", false)) {}

  Problem describe(const Call& call) const override {
    Problem problem = call.options;
    const Tensor& out = rows_in(call, declared.x);
    declared.dtype.set(problem, as_field(out.dtype));
    declared.n.set(problem, columns_of(out));
    format.check_one_tensor_scale(call);
    problem.layout = std::max(layout_of(out), format.describe(call, out, "out", problem, group_rows.of(problem)));
    Rows::describe(call, declared, [&](int outer, int inner) { return keeps_apart(call, outer, inner); }, problem);
    return problem;
  }

  void check(const Problem& problem) const override {
    check_dtype(*this, "out", declared.dtype.dtype(problem), wide_floats);
    format.check(problem);
    if (const i64 rows = group_rows.of(problem); rows > 1) {
      if (!is_pow2(rows)) refuse("group_rows is ", rows, "; it should be a power of two");
      if (format.scale_layout.is_set(problem))
        refuse("group_rows contradicts scale_layout; blocks have strided scales");
      format.refuse_if_static(problem, {group_rows});
    }
    check_config(*this, problem.config, 0);
  }

  void check_spelt_out(const Call& call) const override { format.check_spelt_out(call); }
  void make_canonical(Problem& problem) const override {
    format.make_canonical(problem);
    if (group_rows.of(problem) == 1) group_rows.set(problem, 0);
  }

  /// Text with no inv_scale is for the same kernel as a call with NVFP4's.
  bool shows_in_call(int field) const override { return field != format.has_inv_scale.at; }

  Variant classify(const Problem& problem, const Target& target) const override {
    const i64 n = declared.n.of(problem);
    const bool aligned = target.is_gpu() && problem.layout == Layout::dense && n % vector_bytes == 0;
    return Variant::of(Traits{declared.dtype.dtype(problem), format.quantizer(problem), aligned,
                              target.is_gpu() && !aligned && n <= longest_short_row});
  }

  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override {
    auto traits = variant.as<Traits>();
    if (!traits.aligned || declared.heads.of(problem) > 1 || !may_be_sized(declared, problem)) return {};
    traits.n = static_cast<int>(declared.n.of(problem));
    return Variant::of(traits);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const auto traits = kernel.variant.as<Traits>();
    const Tensor& out = declared.x.of(call);
    Rows rows(call, declared, [&](int outer, int inner) { return keeps_apart(call, outer, inner); });
    device::RowWalk walk = rows.start_walk();
    device::RowTeams teams{};
    if (target.is_gpu()) {
      const int lanes = lanes_of(traits, target);
      walk.spans = divisor(ceil_div(walk.n, i64{lanes} * (kernel.config.block_n / target.wave_size)));
      teams.walkers = walk.tokens * static_cast<i64>(walk.heads.value * walk.spans.value);
      teams.starts_next_early = plan.is_dependent;
      plan.blocks = blocks_for(ceil_div(teams.walkers, plan.block.threads / lanes), target, max_sms);
    } else {
      const Cost cost{.quantizes = true, .group = traits.quantizer.group()};
      Grid::on_cpu(cost, kernel.config.block_n).share_among_tasks(false, walk, plan);
    }
    Dims shifts;  // Given as strides, they follow their axis to the tokens or the heads.
    shifts.resize(out.rank());
    if (out.rank() > 1 && group_rows.is_set(call.options))
      shifts[out.rank() - 2] = ceil_log2(group_rows.of(call.options));
    const device::RowTensor placed = rows.of(nullptr, shifts);
    plan.append(device::DequantizeParams{teams, static_cast<u32>(placed.token_stride),
                                         static_cast<u32>(placed.head_stride), rows.of(format.q.of(call)), rows.of(out),
                                         format.pass(call, out, rows), walk});
  }

  rt::TensorLayout layout_of_output(const Call& call, int /*operand*/, DType wanted) const override {
    Tensor out = rows_in(call, format.q);
    out.shape[out.rank() - 1] *= format.storage(call.options).codes_in_byte();
    return layout_like(out, wanted != DType{} ? wanted : DType::bf16);
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field != declared.n.at) return {1};
    return sizes_across(
        {.limits = {longest_short_row}, .multiples = {vector_bytes}, .step = format.storage(problem).row_step()});
  }

  /// block_n is the elements of a warp, or of a task on the CPU.
  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    const bool aligned = variant.as<Traits>().aligned;
    if (!target.is_gpu()) return {{.block_n = 32768}};
    const int warp = target.wave_size;
    // On an H200, 16 elements a lane reach 0.93 to 0.96 of a copy, and 32 up to 0.03 less. An unaligned row has more to
    // work out for each span, and takes nearly twice the registers, so it needs more bytes in flight for each lane.
    return {{.block_n = (aligned ? 16 : 32) * warp, .num_warps = 128 / warp},
            {.block_n = (aligned ? 32 : 16) * warp, .num_warps = 128 / warp}};
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    const auto traits = variant.as<Traits>();
    const auto& [out, quantizer, aligned, is_short, unused, n] = traits;
    Spec spec;
    quantizer.add_to(spec.type("Out", out.dtype()));
    std::string entry_point = cat("dequantize_", quantizer.name(), '_', out.dtype());
    if (!target.is_gpu()) {
      entry_point += '_' + spec.fingerprint();
      return {{.block_n = config.block_n},
              entry_point,
              spec.instantiate("rows/cpu/dequantize.h", "CpuDequantize", entry_point)};
    }

    const int elements = std::clamp(config.block_n / target.wave_size, 8, aligned ? 64 : 32);
    const Config used{.block_n = elements * target.wave_size, .num_warps = fit_warps(config.num_warps, target)};
    const int threads = used.num_warps * target.wave_size;
    spec.flag("aligned", aligned).constant("threads", threads);
    spec.constant("lanes", lanes_of(traits, target)).constant("elements", elements);
    spec.constant("n", n).flag("grid_has_every_team", n != 0 && target.max_blocks >= most_sized_teams);
    entry_point += cat(aligned ? "" : "_unaligned", is_short ? "_short" : "", name_suffix(used),
                       n != 0 ? cat("_n", n) : "", '_', spec.fingerprint());
    return {used, entry_point, spec.instantiate("rows/gpu/dequantize.cuh", "Dequantize", entry_point), {threads}};
  }

  Call arrange(const Problem& problem) const override {
    Call call{problem};
    format.arrange(call, arrange_x(declared, call), group_rows.of(problem));
    return call;
  }

  bool takes_any_strides(const Problem& problem, int operand) const override {
    return operand == format.scales.at && !format.is_swizzled(problem);
  }

  Problem round_up_sizes(const Problem& problem) const override {
    Problem valid = problem;
    declared.n.set(valid, round_up(declared.n.of(problem), format.storage(problem).row_step()));
    return valid;
  }

  void reference(const Call& call) const override {
    for (i64 number = 0; number < count_rows(declared.x.of(call)); ++number) {
      ReferenceRow row(declared, call, number);
      reference_dequantize(row);
    }
  }

  std::vector<std::string> samples() const override {
    return {"dtype=bf16 m=8192 n=7168 group=128",
            "dtype=f16 m=8192 n=2880 format=nvfp4 scale_layout=swizzled inv_scale=true", "dtype=f32 q=i8 m=8192 n=4096",
            "dtype=bf16 m=8192 n=4097 group=128", "dtype=bf16 m=7168 n=2048 group=128 group_rows=128"};
  }

 private:
  /// Each matrix has blocks of its own.
  TensorAt keeps_apart(const Call& call, int outer, int inner) const {
    const Tensor& out = declared.x.of(call);
    if (group_rows.of(call.options) > 1 && inner == out.rank() - 2) return format.scales;
    return format.keeps_apart(call, out, outer, inner);
  }
};

}  // namespace

const Op& dequantize_op() {
  static const Op& op = *new Dequantize;
  return op;
}

}  // namespace rtk
