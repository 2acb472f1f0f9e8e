// store: keeps the values so far, as f16, bf16 or f32.
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

/// An `early` one comes before the rotation, or before a quantiser that has none, and so takes the row while it is
/// packed.
template <bool early>
class Store final : public StageOf<Store<early>> {
 public:
  struct Traits {
    TypeCode to;
    bool converts;
  };

  explicit Store(Declarations& declare)
      : out_(declare.output({.name = "out", .in_place_with = declare.x.at})),
        dtype_(declare.dtype),
        to_(declare.option({"to", Field::Kind::dtype, 0})) {}

  Layout describe(const Call& call, Problem& problem) const override {
    const DType given = out_.of(call).dtype;
    if (to_.at < 0) check_type_of_x(call, out_);
    if (to_.is_set(problem) && given != to_.dtype(problem))
      problem.op->refuse("out is ", given, "; it should be ", to_.dtype(problem), ", as store's `to` says");
    to_.set(problem, as_field(given));
    return Layout::dense;
  }

  void check(const Problem& problem) const override { check_dtype(*problem.op, "out", type(problem), wide_floats); }

  void make_canonical(Problem& problem) const override {
    if (to_.of(problem) == dtype_.of(problem)) to_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{type(problem), type(problem) != dtype_.dtype(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    if (!early) return cost.add_output(traits.to.bytes());
    ++cost.packed_stages;
    ++cost.early_stores;
    cost.converts_early = traits.converts;
    cost.least_bytes = std::min(cost.least_bytes, traits.to.bytes());
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    if (early) source.chain("store", "EarlyStore");
    source.parameter("RowTensor", "store");
    source.name += cat(early ? "_stored_" : "_", traits.to.dtype());
    source.spec.flag(early ? "stores_early" : "stores", true).type("Out", traits.to.dtype());
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override { plan.append(rows.of(out_.of(call))); }

  rt::TensorLayout layout_of_output(const Call& call, const Tensor& x, TensorAt /*output*/,
                                    DType /*wanted*/) const override {
    return layout_like(x, to_.is_set(call.options) ? to_.dtype(call.options) : x.dtype);
  }

  void arrange(Call& call, const Tensor& x) const override { out_.arrange(call, type(call.options), x.shape); }

 private:
  DType type(const Problem& problem) const { return (to_.is_set(problem) ? to_ : dtype_).dtype(problem); }

  TensorAt out_;
  Option dtype_, to_;
};

}  // namespace

std::unique_ptr<Stage> make_early_store(Declarations& declare) { return std::make_unique<Store<true>>(declare); }
std::unique_ptr<Stage> make_store(Declarations& declare) { return std::make_unique<Store<false>>(declare); }

}  // namespace rtk::rows
