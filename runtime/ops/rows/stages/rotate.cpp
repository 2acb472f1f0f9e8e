// rotate: H(v * pre * scale) * post, for each run of `width` columns.
#include <cmath>

#include "ops/rows/matrix/sign_matrix.h"
#include "ops/rows/stages/table.h"
#include "rows/stages/rotate.h"

namespace rtk::rows {
namespace {

float default_scale(i64 width) { return static_cast<float>(1 / std::sqrt(static_cast<double>(width))); }

bool is_default(const SignMatrix* matrix, i64 width) {
  return matrix == nullptr || matrix->is_sylvester || (matrix->is_paley && matrix->order == default_order(width));
}

/// As `signs_of` in rows/fours.h reads them.
std::string letters_of(const SignMatrix& matrix) {
  std::string letters;
  for (int first = 0; first < matrix.order; first += 4) {
    for (int row = 0; row < matrix.order; ++row) letters += static_cast<char>('a' + matrix.four_signs(row, first));
  }
  return letters;
}

/// `pre` or `post`: up to two vectors, and the field that has their types.
struct Factors {
  std::array<TensorAt, 2> vectors;
  Option types;

  std::array<TypeCode, 2> codes(const Problem& problem) const {
    return {types.dtype(problem, 0), types.dtype(problem, 1)};
  }

  Layout describe(const Call& call, i64 width, Problem& problem) const {
    const i64 n = columns_of(call.tensors[0]);
    Layout layout = Layout::dense;
    for (const TensorAt at : vectors) {
      const Tensor& vector = at.of(call);
      if (!vector.given()) continue;
      if (vector.rank() != 1 || (vector.shape[0] != n && vector.shape[0] != width)) {
        problem.op->refuse(name_of(call, at), " has shape ", vector.shape, "; it should be [", n,
                           "], the length of a row, or [", width, "], the width");
      }
      check_dtype(*problem.op, name_of(call, at), vector.dtype, wide_floats);
      // One that repeats within a lane's run has to be read element by element.
      const bool ends_in_run = vector.shape[0] != n && vector.shape[0] % vector_bytes != 0;
      layout = std::max(layout, ends_in_run ? Layout::unaligned : layout_of(vector));
    }
    types.set(problem, as_field(vectors[0].of(call).dtype, vectors[1].of(call).dtype));
    return layout;
  }

  void check(const Problem& problem, std::string_view name) const {
    for (int at = 0; at < 2 && types.dtype(problem, at) != DType{}; ++at)
      check_dtype(*problem.op, name, types.dtype(problem, at), wide_floats);
  }

  device::FactorVectors pass(const Call& call, i64 n) const {
    const Tensor &first = vectors[0].of(call), &second = vectors[1].of(call);
    return {{first.data, second.data}, {first.shape[0] != n, second.shape[0] != n}};
  }

  void arrange(Call& call, i64 n) const {
    for (const int at : {0, 1}) vectors[at].arrange(call, types.dtype(call.options, at), {n});
  }
};

class Rotate final : public StageOf<Rotate> {
 public:
  struct Traits {
    std::uint16_t order;   // Of the matrix that it mixes with. 0 if it has only butterflies.
    std::uint16_t matrix;  // That matrix's id, or 0 for Paley's.
    std::uint16_t butterflies;
    std::array<TypeCode, 2> pre;
    std::array<TypeCode, 2> post;
  };

  explicit Rotate(Declarations& declare)
      : n_(declare.n),
        width_(declare.option({"width", Field::Kind::integer, declare.is_optional() ? 1 : Field::unset})),
        matrix_(declare.option({"matrix", Field::Kind::named, 0, {}, &matrix_names})),
        pre_{{declare.tensor({.name = "pre[0]", .optional = true}),
              declare.tensor({.name = "pre[1]", .optional = true})},
             declare.inferred({"pre", Field::Kind::dtypes, 0})},
        post_{{declare.tensor({.name = "post[0]", .optional = true}),
               declare.tensor({.name = "post[1]", .optional = true})},
              declare.inferred({"post", Field::Kind::dtypes, 0})},
        scale_(declare.option({"scale", Field::Kind::real, as_field(0.0F)})) {}

  Layout describe(const Call& call, Problem& problem) const override {
    const Layout of_pre = pre_.describe(call, width_.of(problem), problem);
    return std::max(of_pre, post_.describe(call, width_.of(problem), problem));
  }

  void check(const Problem& problem) const override {
    pre_.check(problem, "pre");
    post_.check(problem, "post");
    const i64 width = width_.of(problem), n = n_.of(problem);
    check_width(problem.op->name, width, given_matrix(problem));
    if (n != Field::unset && (is_pow2(width) ? n & (width - 1) : n % width) != 0)
      problem.op->refuse("width is ", width, ", which does not divide n=", n, ", the length of a row");
    check_finite(problem, "scale", scale_.real(problem));
  }

  void make_canonical(Problem& problem) const override {
    if (scale_.is_set(problem) && scale_of(problem) == default_scale(width_.of(problem))) scale_.set(problem, 0);
    if (is_default(given_matrix(problem), width_.of(problem))) matrix_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    const i64 width = width_.of(problem);
    const SignMatrix* const given = given_matrix(problem);
    const SignMatrix* const own = is_default(given, width) ? nullptr : given;
    const bool has_factors = pre_.types.is_set(problem) || post_.types.is_set(problem);
    if (width == 1 && own == nullptr && !has_factors && scale_of(problem) == 1) return {};
    const int order = own != nullptr ? own->order : is_pow2(width) ? 0 : default_order(width);
    return Traits{static_cast<std::uint16_t>(order), static_cast<std::uint16_t>(own != nullptr ? own->id : 0),
                  static_cast<std::uint16_t>(order != 0 ? width / order : width), pre_.codes(problem),
                  post_.codes(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    cost.butterflies = traits.butterflies;
    cost.order = traits.order;
    cost.has_pre = static_cast<bool>(traits.pre[0]);
    cost.has_post = static_cast<bool>(traits.post[0]);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    const Cost& cost = source.kind.cost;
    source.parameter("RotateParams", "rotate");
    source.name += cat("_h", cost.width(), cost.mixes() ? cat("_k", cost.order) : "");
    source.spec.flag("rotates", true).constant("width", cost.width()).constant("butterflies", cost.butterflies);
    source.spec.type("Pre0", traits.pre[0].dtype()).type("Pre1", traits.pre[1].dtype());
    source.spec.type("Post0", traits.post[0].dtype()).type("Post1", traits.post[1].dtype());
    if (!cost.mixes()) return;
    const SignMatrix& signs =
        traits.matrix != 0 ? SignMatrix::numbered(traits.matrix) : SignMatrix::paley(traits.order);
    source.spec.constant("order", cost.order)
        .member("RT_FN static const char* signs() { return \"", letters_of(signs), "\"; }");
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    plan.append(device::RotateParams{scale_of(call.options), pre_.pass(call, rows.n()), post_.pass(call, rows.n())});
  }

  void arrange(Call& call, const Tensor& x) const override {
    pre_.arrange(call, columns_of(x));
    post_.arrange(call, columns_of(x));
  }

  i64 row_step(const Problem& problem) const override { return width_.of(problem); }

 private:
  const SignMatrix* given_matrix(const Problem& problem) const {
    return matrix_.is_set(problem) ? &SignMatrix::numbered(matrix_.of(problem)) : nullptr;
  }

  float scale_of(const Problem& problem) const {
    const float given = scale_.real(problem);
    return given != 0 ? given : width_.of(problem) == 1 ? 1 : default_scale(width_.of(problem));
  }

  Option n_, width_, matrix_;
  Factors pre_, post_;
  Option scale_;
};

}  // namespace

std::unique_ptr<Stage> make_rotate(Declarations& declare) { return std::make_unique<Rotate>(declare); }

}  // namespace rtk::rows
