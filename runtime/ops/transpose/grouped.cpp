// grouped_transpose.
//
// A call shows only its table. So that the op can be tested, timed and tuned like any other, a problem also has the
// shape of a typical matrix, and an arranged call has two more tensors, which hold the matrices that its table names.
#include "base/random.h"
#include "core/extent.h"
#include "ops/common.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"
#include "ops/transpose/kernels.h"

namespace rtk {
namespace {

using device::GroupedEntry;
using Kind = Field::Kind;
using Role = Operand::Role;

constexpr i64 typical_side = 1024;
constexpr i64 entry_words = sizeof(GroupedEntry) / sizeof(i64);
constexpr i64 block_workspace_bytes = 2 * sizeof(device::Descriptor);
constexpr i64 arranged_blocks = 1024;
constexpr i64 cpu_tasks = 256;

/// The grid is so many times what the GPU holds at once. Blocks that start late even out the multiprocessors, which
/// memory does not serve alike; but each costs a look at the table, even if no tile is left for it.
constexpr i64 grid_rounds = 5;

enum : u8 { dtype_field, count_field, m_field, n_field, workspace_field, uneven_field };
constexpr Field problem_fields[] = {{"dtype", Kind::dtype},          {"count", Kind::size},
                                    {"m", Kind::size, typical_side}, {"n", Kind::size, typical_side},
                                    {"workspace", Kind::flag, 0},    {"uneven", Kind::flag, 0}};

enum : u8 { table_operand, workspace_operand, sources_operand, destinations_operand };
constexpr Operand op_operands[] = {{.name = "table", .as_arranged = true},
                                   {.name = "workspace", .role = Role::scratch, .optional = true, .as_arranged = true},
                                   {.name = "sources", .optional = true},
                                   {.name = "destinations", .role = Role::output, .optional = true}};

struct Traits {
  DType dtype;
  int has_workspace;
};

bool can_use_tma(const Traits& traits, const Target& target) {
  return traits.has_workspace != 0 && target.rewrites_descriptors;
}

/// A block reads as many entries at a time as it has threads, and each time costs it about as much as a tile. So a
/// longer table is shared out. A partition keeps a block for each multiprocessor, in case one of its matrices dwarfs
/// all others.
void form_partitions(const Target& target, device::GroupedParams& params, Plan& plan) {
  const i64 most = std::max<i64>(plan.blocks / std::max(target.multiprocessors, 1), 1);
  params.partitions = std::min(ceil_div(params.count, plan.block.threads), most);
  params.partition_blocks = plan.blocks / params.partitions;
  plan.blocks = i64{params.partitions} * params.partition_blocks;
}

class GroupedTranspose final : public Op {
 public:
  GroupedTranspose() : Op({"grouped_transpose", 1, problem_fields, op_operands, "table, *, dtype, workspace", true}) {}

  Problem describe(const Call& call) const override {
    const Tensor& table = call.tensors[table_operand];
    if (table.dtype != DType::i64 || table.rank() != 2 || table.shape[1] != entry_words ||
        (table.shape[0] > 1 && table.strides[0] != entry_words)) {
      refuse("table is ", table.dtype, " of shape ", table.shape, "; it should be contiguous i64 of shape [count, ",
             entry_words, ']');
    }
    const Tensor& workspace = call.tensors[workspace_operand];
    if (workspace.given() &&
        (workspace.rank() != 1 || workspace.shape[0] * size_of(workspace.dtype) < block_workspace_bytes ||
         address_of(workspace.data) % alignof(device::Descriptor) != 0)) {
      refuse("workspace should be a vector of at least ", block_workspace_bytes, " bytes, aligned to ",
             alignof(device::Descriptor));
    }
    Problem problem = call.options;
    problem[count_field] = table.shape[0];
    problem[workspace_field] = workspace.given() ? 1 : 0;
    problem.layout = Layout::dense;
    return problem;
  }

  void check(const Problem& problem) const override {
    const auto dtype = static_cast<DType>(problem[dtype_field]);
    if (size_of(dtype) == 0) refuse("dtype is ", dtype, "; it should be the type of the matrices' elements");
    check_config(*this, problem.config, size_of(dtype));
  }

  bool shows_in_call(int field) const override { return field != uneven_field; }

  Variant classify(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(
        Traits{bytes_type(size_of(problem.dtype(dtype_field))), static_cast<int>(problem[workspace_field])});
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    auto& params = plan.emplace<device::GroupedParams>();
    params.table = static_cast<const GroupedEntry*>(call.tensors[table_operand].data);
    params.count = call.tensors[table_operand].shape[0];
    params.bad_indices = kernel.bad_indices;
    if (!target.is_gpu())
      check_entries({params.table, static_cast<std::size_t>(params.count)}, kernel.variant.as<Traits>().dtype);
    const Tiling tiling = Tiling::of(kernel.config);
    const i64 rounds = tiling.tma ? 1 : grid_rounds;
    plan.blocks = params.tasks =
        target.is_gpu() ? resident_blocks(rounds * kernel.function.blocks_per_multiprocessor, target, max_sms)
                        : cpu_tasks;
    const Tensor& workspace = call.tensors[workspace_operand];
    if (tiling.tma) plan.blocks = std::min(plan.blocks, span_bytes(workspace) / block_workspace_bytes);
    if (target.is_gpu()) form_partitions(target, params, plan);
    if (!tiling.tma) return;

    params.workspace = static_cast<device::Descriptor*>(workspace.data);
    // The kernel replaces all of these patterns but their types and boxes.
    const Tensor pattern{workspace.data, kernel.variant.as<Traits>().dtype, {typical_side, typical_side}, Device{}};
    describe_transpose_maps(pattern, pattern, tiling, false, plan, params.src, params.dst);
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    const auto traits = variant.as<Traits>();
    const int size = size_of(traits.dtype);
    if (!target.is_gpu()) return {{512 / size, 128}};
    // Registers leave a multiprocessor only a few blocks, so each keeps a tile of 16 or 32 KiB in flight.
    const int threads = size == 2 ? 256 : 128;
    std::vector<Config> configs{{size <= 2 ? 128 : 64, size <= 4 ? 128 : 64, threads / target.wave_size, 1, 0, -1}};
    if (can_use_tma(traits, target)) configs.push_back(overlay({.tma = 1}, configs.front()));
    return configs;
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    const auto traits = variant.as<Traits>();
    const int size = size_of(traits.dtype);
    Tiling tiling = Tiling::wanted(config, target, can_use_tma(traits, target));
    const auto bytes = [&](const Tiling& tile) {
      if (!target.is_gpu()) return cpu_tile_buffer_bytes(tile, size);
      return device::grouped_tree_offset(tile.rows, tile.cols, size, tile.tma) + tile.threads(target) * 16;
    };
    if (tiling.tma) {
      fit_tma_tile(tiling, size);
    } else {
      const int least_side = (target.is_gpu() ? device::sector_bytes : vector_bytes) / size;
      tiling.fit(least_side, target.is_gpu() ? target.shared_bytes : cpu_buffer_bytes, bytes);
    }
    tiling.buffers = std::min(tiling.buffers, 1);

    const std::string entry_point = cat(name, "_b", 8 * size, tiling.tma ? "_tma" : "", name_suffix(tiling.config()));
    Spec spec;
    spec.type("T", cat('u', 8 * size)).flag("accumulate", false).flag("streaming", false).flag("tma", tiling.tma);
    spec.constant("block_m", tiling.rows).constant("block_n", tiling.cols).constant("num_warps", tiling.warps);
    if (!target.is_gpu())
      return {tiling.config(), entry_point,
              spec.instantiate("transpose/grouped_cpu.h", "GroupedTranspose", entry_point)};
    return {.config = tiling.config(),
            .name = entry_point,
            .source = spec.instantiate("transpose/grouped.cuh", "GroupedTranspose", entry_point),
            .block = {tiling.threads(target), bytes(tiling)},
            .counts_bad_indices = true};
  }

  Call arrange(const Problem& problem) const override {
    const Dims shape{problem[count_field], problem[m_field], problem[n_field]};
    const DType dtype = problem.dtype(dtype_field);
    return {problem,
            {unplaced(DType::i64, {shape[0], entry_words}),
             problem[workspace_field] != 0 ? unplaced(DType::u8, {arranged_blocks * block_workspace_bytes}) : Tensor{},
             unplaced(dtype, shape), unplaced(dtype, transposed(shape))}};
  }

  /// Each matrix has a place of the problem's shape. If `uneven`, it takes only a corner of it, which may be empty.
  int fix_inputs(const Call& on_host, const Call& placed) const override {
    const Tensor& src = placed.tensors[sources_operand];
    const Tensor& dst = placed.tensors[destinations_operand];
    const int size = size_of(src.dtype);
    Random random(src.shape[0]);
    for (i64 at = 0; at < src.shape[0]; ++at) {
      const i64 unit = random.one_in(3) ? 1 : vector_bytes;
      const auto side = [&](i64 most) {
        return placed.options[uneven_field] != 0 ? random.between(0, most / unit) * unit : most;
      };
      static_cast<GroupedEntry*>(on_host.tensors[table_operand].data)[at] = {
          static_cast<const u8*>(src.data) + at * src.strides[0] * size,
          static_cast<u8*>(dst.data) + at * dst.strides[0] * size,
          side(src.shape[1]),
          side(src.shape[2]),
          src.strides[1],
          dst.strides[1]};
    }
    return table_operand;
  }

  void reference(const Call& call) const override {
    const Tensor& table = call.tensors[table_operand];
    const DType dtype = call.options.dtype(dtype_field);
    for (const GroupedEntry& entry : std::span(static_cast<const GroupedEntry*>(table.data), table.shape[0])) {
      const Tensor src{entry.src, dtype, {entry.m, entry.n}, Device{}};
      const Tensor dst{entry.dst, dtype, {entry.n, entry.m}, Device{}};
      for_each_element({1, entry.m, entry.n}, [&](i64 /*batch*/, i64 i, i64 j) {
        store_bits(dst, j * entry.dst_stride + i, load_bits(src, i * entry.src_stride + j));
      });
    }
  }

  std::vector<std::string> samples() const override {
    return {"dtype=bf16 count=16 m=2048 n=2048 workspace=true",
            "dtype=e4m3 count=64 m=1024 n=1024 workspace=true uneven=true"};
  }

 private:
  void check_entries(std::span<const GroupedEntry> table, DType dtype) const {
    for (const GroupedEntry& entry : table) {
      if (entry.m < 1 || entry.n < 1 || device::is_sound(entry, size_of(dtype))) continue;
      refuse("row ", &entry - table.data(), " of the table is ",
             Dims{address_of(entry.src), address_of(entry.dst), entry.m, entry.n, entry.src_stride, entry.dst_stride},
             "; its addresses should be those of elements and not null, src_stride not 0, and dst_stride at least m");
    }
  }
};

}  // namespace

const Op& grouped_transpose_op() {
  static const auto& op = *new GroupedTranspose;
  return op;
}

}  // namespace rtk
