// combine: T(T(factor * the sum over j of expert_weights[i, j] * x[rows[i, j]]) + shared[i]).
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/indices.h"
#include "rows/stages/gather.h"

namespace rtk::rows {
namespace {

class Combine final : public StageOf<Combine> {
 public:
  struct Traits {
    TypeCode weight;
    u8 terms : 6, by_index : 1, has_shared : 1;
  };

  explicit Combine(Declarations& declare)
      : declared_(declare),
        rows_(declare.tensor({.name = "rows", .optional = true, .as_arranged = true})),
        weights_(declare.tensor({.name = "expert_weights", .optional = true})),
        shared_(declare.input({.name = "shared", .optional = true})),
        factor_(declare.option({"factor", Field::Kind::real, as_field(1.0F)})),
        terms_(declare.inferred({"k", Field::Kind::integer})),
        by_index_(declare.inferred({"rows", Field::Kind::flag, 0})),
        weight_type_(declare.inferred({"expert_weights", Field::Kind::dtype, 0})),
        has_shared_(declare.inferred({"shared", Field::Kind::flag, 0})) {}

  void adapt(Call& view) const override {
    const Tensor &parts = as_made(view).tensors[0], &rows = rows_.of(view);
    if (parts.rank() < 2 || (rows.given() && rows.rank() == 0)) {
      view.options.op->refuse("x has shape ", parts.shape, rows.given() ? cat(" and rows has ", rows.shape) : "",
                              "; x should be [tokens..., k, n], or [rows, n] with rows of [tokens..., k]");
    }
    Tensor& x = view.tensors[0];
    x.shape = terms_shape(view);
    x.shape[x.rank() - 1] = columns_of(parts);
    if (rows.given()) x.strides = {};
    x.strides.resize(x.rank());
    x.strides[x.rank() - 1] = 1;
  }

  Layout describe(const Call& call, Problem& problem) const override {
    const Tensor &parts = as_made(call).tensors[0], &rows = rows_.of(call), &weights = weights_.of(call);
    const Dims terms = terms_shape(call);
    if (rows.given()) {
      check_dtype(*problem.op, "rows", rows.dtype, index_types);
      if (parts.rank() > 3 ||
          (parts.rank() == 3 && parts.shape[0] > 1 && parts.shape[1] > 1 && !merge_in(parts, 0, 1))) {
        problem.op->refuse("x has shape ", parts.shape, " and strides ", parts.strides,
                           "; with rows it should be [rows, n], or [experts, capacity, n] with no gap between experts");
      }
    }
    if (weights.given() && weights.shape != terms)
      problem.op->refuse("expert_weights has shape ", weights.shape, "; it should be ", terms,
                         ", one for each row that is added");
    if (shared_.of(call).given()) check_type_of_x(call, shared_);
    terms_.set(problem, terms[terms.size() - 1]);
    by_index_.set(problem, rows.given() ? 1 : 0);
    weight_type_.set(problem, as_field(weights.dtype));
    has_shared_.set(problem, shared_.of(call).given() ? 1 : 0);
    return layout_of(parts);
  }

  void check(const Problem& problem) const override {
    if (const i64 terms = terms_.of(problem); terms < 1 || terms > most_choices)
      problem.op->refuse("k is ", terms, "; a token should have from 1 to ", most_choices, " rows to combine");
    if (weight_type_.is_set(problem))
      check_dtype(*problem.op, "expert_weights", weight_type_.dtype(problem), wide_floats);
    check_finite(problem, "factor", factor_.real(problem));
  }

  TensorAt keeps_apart(const Call& call, int outer, int inner) const override {
    return !merge_in(rows_.of(call), outer, inner)      ? rows_
           : !merge_in(weights_.of(call), outer, inner) ? weights_
                                                        : TensorAt{};
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{weight_type_.dtype(problem), static_cast<u8>(terms_.of(problem)),
                  static_cast<u8>(by_index_.of(problem)), static_cast<u8>(has_shared_.of(problem))};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    cost.inputs += traits.has_shared;
    cost.terms = traits.terms;
    cost.takes_one_row = cost.holds_floats = true;
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("combine", "CombineTerms");
    source.parameter("CombineParams", "combine");
    source.name += cat("_of", int{traits.terms});
    source.spec.flag("reads_x", false).constant("terms", traits.terms).flag("combines_by_index", traits.by_index != 0);
    source.spec.type("ExpertWeight", traits.weight.dtype())
        .constant("shared_input", traits.has_shared != 0 ? source.next_input() : 0);
    source.reads_indices |= traits.by_index != 0;
    source.ends_in_zeros = false;
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    const Tensor &parts = as_made(call).tensors[0], &indices = rows_.of(call);
    const int last = parts.rank() - 2;
    device::GatherParams gather{{{}, static_cast<u32>(parts.shape[last]), 0, nullptr}, parts.strides[last]};
    if (indices.given()) {
      gather.rows = pass_indices(call, rows_, indices.strides, rows, count_rows(parts), "the rows of x");
      if (parts.shape[last] == 1) gather.row_stride = parts.strides[0];
    }
    plan.append(device::CombineParams{gather, rows.of(weights_.of(call)), factor_.real(call.options)});
  }

  void arrange(Call& call, const Tensor& x) const override {
    Dims terms = x.shape;
    terms[x.rank() - 1] = terms_.of(call.options);
    weights_.arrange(call, weight_type_.dtype(call.options), terms);
    if (!has_shared_.is_set(call.options)) call.tensors[shared_.at] = {};
    if (!by_index_.is_set(call.options)) return declared_.x.arrange(call, x.dtype, extended(terms, columns_of(x)));
    rows_.arrange(call, DType::i32, terms);
    declared_.x.arrange(call, x.dtype, {static_cast<u64>(count_along(terms, 0, terms.size())) + 1, columns_of(x)});
  }

  void fill_indices(const Call& call) const override {
    fill_shuffled(rows_.of(call), count_rows(as_made(call).tensors[0]));
  }

 private:
  /// [tokens..., k].
  Dims terms_shape(const Call& call) const {
    if (rows_.of(call).given()) return rows_.of(call).shape;
    Dims shape = as_made(call).tensors[0].shape;
    shape.resize(shape.size() - 1);
    return shape;
  }

  const Declarations& declared_;
  TensorAt rows_, weights_, shared_;
  Option factor_, terms_, by_index_, weight_type_, has_shared_;
};

}  // namespace

std::unique_ptr<Stage> make_combine(Declarations& declare) { return std::make_unique<Combine>(declare); }

}  // namespace rtk::rows
