// rope: turns pairs of a head's columns by the angles that a table has for the token's position.
#include "rows/stages/rope.h"
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/indices.h"

namespace rtk::rows {
namespace {

using device::position_axes;
using device::RopeStyle;

/// In the order of RopeStyle.
constexpr std::string_view style_names[] = {"neox", "interleaved"};

/// Of a head. A warp then has the registers for one.
constexpr i64 most_columns = 1024;

/// The fewest elements that a thread has, in all the lanes of the narrowest warp.
constexpr int most_columns_in_segment = 8 * 32;

constexpr i64 arranged_positions = 4096;

class Rope final : public StageOf<Rope> {
 public:
  struct Traits {
    std::uint16_t offset, width, head_dim;
    TypeCode table;
    u8 style : 4, is_multimodal : 4;

    bool is_neox() const { return style == static_cast<u8>(RopeStyle::neox); }

    /// Whether all the columns of a Vector turn alike.
    bool is_in_vectors(int length) const { return (offset | head_dim | (is_neox() ? width / 2 : width)) % length == 0; }
  };

  explicit Rope(Declarations& declare)
      : declared_(declare),
        table_(declare.tensor({"cos_sin"})),
        positions_(declare.tensor({.name = "positions", .any_strides = true, .as_arranged = true})),
        axes_(declare.tensor({.name = "axes", .optional = true, .as_arranged = true})),
        style_(declare.option({"style", Field::Kind::choice, Field::unset, style_names})),
        offset_(declare.option({"offset", Field::Kind::integer, 0})),
        head_dim_(declare.option({"head_dim", Field::Kind::integer, 0})),
        width_(declare.inferred({"rotary", Field::Kind::integer})),
        table_type_(declare.inferred({"cos_sin", Field::Kind::dtype, 0})),
        is_multimodal_(declare.inferred({"axes", Field::Kind::flag, 0})) {}

  Layout describe(const Call& call, Problem& problem) const override {
    const Op& op = *problem.op;
    const Tensor &table = table_.of(call), &positions = positions_.of(call), &axes = axes_.of(call);
    if (table.rank() != 2 || table.shape[0] == 0)
      op.refuse("cos_sin has shape ", table.shape,
                "; it should be [positions, r], with r/2 cosines and then r/2 sines");
    token_axes(call).check(call, positions_, axes.given() ? "[3, tokens...], since axes is given" : "[tokens...]");
    if (axes.given()) {
      check_dtype(op, "axes", axes.dtype, index_types);
      if (positions.shape[0] != position_axes)
        op.refuse("positions has shape ", positions.shape, "; with axes it should be [3, tokens...]");
      if (axes.shape != Dims{table.shape[1] / 2})
        op.refuse("axes has shape ", axes.shape, "; it should be [", table.shape[1] / 2, "], one for each frequency");
    }
    width_.set(problem, table.shape[1]);
    table_type_.set(problem, as_field(table.dtype));
    is_multimodal_.set(problem, axes.given() ? 1 : 0);
    return layout_of(table);
  }

  void check(const Problem& problem) const override {
    const Op& op = *problem.op;
    const i64 width = width_.of(problem), offset = offset_.of(problem), head_dim = head_dim_.of(problem),
              n = declared_.n.of(problem);
    if (const DType table = type_of_table(problem), dtype = declared_.dtype.dtype(problem);
        table != dtype && table != DType::f32)
      op.refuse("cos_sin is ", table, "; it should be ", dtype, ", as x is", dtype != DType::f32 ? ", or f32" : "");
    if (width == 0 || width % 2 != 0)
      op.refuse("the rotary width is ", width, ", the length of a row of cos_sin; it should be even, and not 0");
    if (std::max(offset + width, head_dim) > most_columns)
      op.refuse("offset=", offset, ", the rotary width of ", width, " and head_dim=", head_dim,
                " go beyond the limit of ", most_columns, " columns");
    if (head_dim != 0 && n != Field::unset && n % head_dim != 0)
      op.refuse("head_dim is ", head_dim, ", which does not divide n=", n, ", the length of a row");
    if (const i64 head = head_dim != 0 ? head_dim : n; head != Field::unset && offset + width > head)
      op.refuse("cos_sin turns ", width, " columns from offset=", offset, " on, but a head has only ", head);
  }

  void make_canonical(Problem& problem) const override {
    if (table_type_.of(problem) == declared_.dtype.of(problem)) table_type_.set(problem, 0);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    return merge_in(strides_of_positions(call), call.tensors[0], outer, inner) ? TensorAt{} : positions_;
  }

  std::optional<Traits> traits(const Problem& problem) const {
    const auto narrow = [&](Option option) { return static_cast<std::uint16_t>(option.of(problem)); };
    return Traits{narrow(offset_),
                  narrow(width_),
                  narrow(head_dim_),
                  type_of_table(problem),
                  static_cast<u8>(style_.of(problem)),
                  static_cast<u8>(is_multimodal_.of(problem))};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    cost.takes_one_row = cost.holds_floats = true;
    cost.turning_period = traits.head_dim != 0 ? std::lcm<int>(traits.head_dim, vector_bytes)
                                               : static_cast<int>(std::bit_ceil<u32>(traits.offset + traits.width));
    const bool differs_in_one_bit = is_pow2(traits.width) && traits.width <= most_columns_in_segment &&
                                    (traits.offset | traits.head_dim) % traits.width == 0;
    if (traits.is_in_vectors(cost.vector_length()))
      cost.pairs_within = !traits.is_neox() ? cost.vector_length() : differs_in_one_bit ? traits.width : 0;
  }

  /// The CPU turns a whole chunk at once, after the chain.
  static void add_to(KernelSource& source, const Traits& traits) {
    Spec own;
    own.type("Table", traits.table.dtype())
        .member("static constexpr auto style = RopeStyle::", style_names[traits.style]);
    own.constant("offset", traits.offset).constant("width", traits.width).constant("head_dim", traits.head_dim);
    own.flag("is_multimodal", traits.is_multimodal != 0);
    if (source.target.is_gpu()) {
      own.flag("in_vectors", source.kind.aligned && traits.is_in_vectors(source.kind.cost.vector_length()));
      own.flag("meets_in_shared_memory", source.kind.exchanges_pairs());
      source.chain("rope", "Rope");
    }
    source.spec.flag("turns", true).nest("Turning", own);
    source.parameter("RopeParams", "rope");
    source.name += cat('_', style_names[traits.style]);
    source.is_turned = source.reads_indices = true;
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Tensor &table = table_.of(call), &axes = axes_.of(call);
    for (i64 at = 0; rows.are_on_cpu && axes.given() && at < axes.shape[0]; ++at) {
      if (const i64 axis = load_index(axes, at); axis < 0 || axis >= position_axes)
        call.options.op->refuse("axes holds ", axis, "; it should name row 0, 1 or 2 of positions");
    }
    plan.append(device::RopeParams{
        pass_indices(call, positions_, strides_of_positions(call), rows, table.shape[0], "the rows of cos_sin"),
        table.data, table.strides[0], axes.data, axes.given() ? positions_.of(call).strides[0] : 0,
        axes.dtype == DType::i64});
  }

  void arrange(Call& call, const Tensor& x) const override {
    const i64 width = width_.of(call.options);
    table_.arrange(call, type_of_table(call.options), {std::min(count_rows(x), arranged_positions) + 1, width});
    Dims shape = is_multimodal_.is_set(call.options) ? Dims{position_axes} : Dims{};
    for (const i64 size : arranged_tokens(declared_, call.options, x)) shape = extended(shape, size);
    positions_.arrange(call, DType::i64, shape);
    if (is_multimodal_.is_set(call.options)) axes_.arrange(call, DType::i32, {width / 2});
  }

  void fill_indices(const Call& call) const override {
    fill_shuffled(positions_.of(call), table_.of(call).shape[0]);
    fill_with(axes_.of(call), [](i64 frequency) { return frequency % position_axes; });
  }

  i64 row_step(const Problem& problem) const override { return std::max<i64>(head_dim_.of(problem), 1); }
  i64 shortest_row(const Problem& problem) const override { return offset_.of(problem) + width_.of(problem); }

 private:
  DType type_of_table(const Problem& problem) const {
    return (table_type_.is_set(problem) ? table_type_ : declared_.dtype).dtype(problem);
  }

  TokenAxes token_axes(const Call& call) const {
    const int first = axes_.of(call).given() ? 1 : 0;
    return {first, positions_.of(call).rank() - first};
  }

  Dims strides_of_positions(const Call& call) const {
    return token_axes(call).strides_of(positions_.of(call), call.tensors[0]);
  }

  const Declarations& declared_;
  TensorAt table_, positions_, axes_;
  Option style_, offset_, head_dim_, width_, table_type_, is_multimodal_;
};

}  // namespace

std::unique_ptr<Stage> make_rope(Declarations& declare) { return std::make_unique<Rope>(declare); }

}  // namespace rtk::rows
