// store: keeps the values so far, as f16, bf16 or f32.
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/scatter.h"

namespace rtk::rows {
namespace {

/// An `early` one comes before the rotation, or before a quantiser that has none, and so takes the row while it is
/// packed.
template <bool early>
class Store final : public StageOf<Store<early>> {
 public:
  struct Traits {
    TypeCode to;
    u8 converts : 1, copies : 7;
  };

  explicit Store(Declarations& declare)
      : out_(declare.tensor({.name = "out", .role = Operand::Role::output, .in_place_with = declare.x.at})),
        dtype_(declare.dtype),
        to_(declare.option({"to", Field::Kind::dtype, 0})),
        scatter_(declare, out_) {}

  Layout describe(const Call& call, Problem& problem) const override {
    const Tensor& out = out_.of(call);
    const DType given = out.dtype;
    if (!scatter_.is_set(problem)) {
      check_shape_of_x(call, out_);
    } else if (const Dims wanted = scatter_.describe(call, problem).shape; out.shape != wanted) {
      problem.op->refuse("out has shape ", out.shape, "; it should be ", wanted, ", with rows as long as those of x");
    }
    if (out.data == call.tensors[0].data && as_made(call).tensors[0].strides != call.tensors[0].strides &&
        !is_empty(out))
      problem.op->refuse("out overlaps x; rows cannot be read by index in place");
    if (to_.at < 0) check_type_of_x(call, out_);
    if (to_.is_set(problem) && given != to_.dtype(problem))
      problem.op->refuse("out is ", given, "; it should be ", to_.dtype(problem), ", as store's `to` says");
    to_.set(problem, as_field(given));
    return layout_of(out);
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    if (scatter_.is_set(call.options)) return scatter_.keeps_apart(call, outer, inner);
    return merge_in(out_.of(call), outer, inner) ? TensorAt{} : out_;
  }

  void check(const Problem& problem) const override { check_dtype(*problem.op, "out", type(problem), wide_floats); }

  void make_canonical(Problem& problem) const override {
    if (to_.of(problem) == dtype_.of(problem)) to_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{type(problem), type(problem) != dtype_.dtype(problem) ? u8{1} : u8{0}, scatter_.copies(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    Scatter::add_to(cost, traits.copies);
    if (!early) return cost.add_output(traits.to.bytes());
    ++cost.packed_stages;
    ++cost.early_stores;
    cost.converts_early |= traits.converts != 0;
    cost.least_bytes = std::min(cost.least_bytes, traits.to.bytes());
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    if (early && (source.target.is_gpu() || !source.is_turned)) source.chain("store", "EarlyStore");
    source.parameter("RowTensor", "store");
    source.name += cat(early ? "_stored_" : "_", traits.to.dtype());
    source.spec.flag(early ? "stores_early" : "stores", true).type("Out", traits.to.dtype());
    Scatter::add_to(source, "store", traits.copies);
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Tensor& out = out_.of(call);
    const bool scatters = scatter_.is_set(call.options);
    plan.append(rows.of(out.data, scatters ? scatter_.strides_along_x(call, out.strides) : out.strides));
    if (scatters) scatter_.pass(call, rows, {}, plan);
  }

  rt::TensorLayout layout_of_output(const Call& call, const Tensor& x, TensorAt /*output*/,
                                    DType /*wanted*/) const override {
    scatter_.refuse_to_allocate(call, out_);
    return layout_like(x, to_.is_set(call.options) ? to_.dtype(call.options) : x.dtype);
  }

  void arrange(Call& call, const Tensor& x) const override {
    out_.arrange(call, type(call.options), scatter_.is_set(call.options) ? scatter_.arrange(call, x).shape : x.shape);
  }

  void fill_indices(const Call& call) const override { scatter_.fill_indices(call); }

 private:
  DType type(const Problem& problem) const { return (to_.is_set(problem) ? to_ : dtype_).dtype(problem); }

  TensorAt out_;
  Option dtype_, to_;
  Scatter scatter_;
};

}  // namespace

std::unique_ptr<Stage> make_early_store(Declarations& declare) { return std::make_unique<Store<true>>(declare); }
std::unique_ptr<Stage> make_store(Declarations& declare) { return std::make_unique<Store<false>>(declare); }

}  // namespace rtk::rows
