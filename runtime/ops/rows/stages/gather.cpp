// gather: row i is x[rows[i]].
#include "rows/stages/gather.h"
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/indices.h"

namespace rtk::rows {
namespace {

class Gather final : public StageOf<Gather> {
 public:
  struct Traits {};

  explicit Gather(Declarations& declare)
      : declared_(declare), rows_(declare.tensor({.name = "rows", .as_arranged = true})) {}

  void adapt(Call& view) const override {
    const Tensor &table = as_made(view).tensors[0], &rows = rows_.of(view);
    if (table.rank() < 2 || rows.rank() + table.rank() - 1 > Dims::max_rank) {
      view.options.op->refuse("x has shape ", table.shape, " and rows has ", rows.shape,
                              "; x should be [rows, ..., n], and x[rows] have at most ", Dims::max_rank, " axes");
    }
    Tensor& x = view.tensors[0];
    x.shape = rows.shape;
    x.strides = {};
    x.strides.resize(rows.rank());
    for (int axis = 1; axis < table.rank(); ++axis) {
      x.shape = extended(x.shape, table.shape[axis]);
      x.strides = extended(x.strides, table.strides[axis]);
    }
  }

  Layout describe(const Call& call, Problem& problem) const override {
    check_dtype(*problem.op, "rows", rows_.of(call).dtype, index_types);
    return layout_of(as_made(call).tensors[0]);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    return merge_in(strides_of_rows(call), call.tensors[0], outer, inner) ? TensorAt{} : rows_;
  }

  static std::optional<Traits> traits(const Problem& /*problem*/) { return Traits{}; }

  static void add_to(Cost& cost, const Traits& /*traits*/) {
    ++cost.packed_stages;
    cost.takes_one_row = true;
  }

  static void add_to(KernelSource& source, const Traits& /*traits*/) {
    source.chain("gather", "Gather");
    source.parameter("GatherParams", "gather");
    source.spec.flag("reads_x", false);
    source.reads_indices = true;
    source.ends_in_zeros = false;
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Tensor& table = as_made(call).tensors[0];
    plan.append(device::GatherParams{
        pass_indices(call, rows_, strides_of_rows(call), rows, table.shape[0], "the rows of x"), table.strides[0]});
  }

  void arrange(Call& call, const Tensor& x) const override {
    const Dims tokens = arranged_tokens(declared_, call.options, x);
    rows_.arrange(call, DType::i32, tokens);
    Dims table{static_cast<u64>(count_along(tokens, 0, tokens.size())) + 1};
    for (int axis = tokens.size(); axis < x.rank(); ++axis) table = extended(table, x.shape[axis]);
    declared_.x.arrange(call, x.dtype, table);
  }

  void fill_indices(const Call& call) const override {
    fill_shuffled(rows_.of(call), as_made(call).tensors[0].shape[0]);
  }

 private:
  Dims strides_of_rows(const Call& call) const {
    return TokenAxes{0, rows_.of(call).rank()}.strides_of(rows_.of(call), call.tensors[0]);
  }

  const Declarations& declared_;
  TensorAt rows_;
};

}  // namespace

std::unique_ptr<Stage> make_gather(Declarations& declare) { return std::make_unique<Gather>(declare); }

}  // namespace rtk::rows
