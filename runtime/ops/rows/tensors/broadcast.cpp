#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

/// In the order of Shape.
constexpr std::string_view shape_names[] = {"none", "vector", "rows", "scalar"};

/// It goes by the rank, so that a call's kernel does not change with a batch of one.
Shape shape_of(const Tensor& tensor, i64 n) {
  if (!tensor.given()) return Shape::none;
  if (tensor.rank() == 0 || columns_of(tensor) != n) return Shape::scalar;
  return tensor.rank() == 1 ? Shape::vector : Shape::rows;
}

}  // namespace

Dims broadcast_strides(const Tensor& tensor, const Tensor& x) {
  Dims strides;
  strides.resize(x.rank());
  for (int own = 0, axis = x.rank() - tensor.rank(); own < tensor.rank(); ++own, ++axis)
    strides[axis] = tensor.shape[own] != 1 ? tensor.strides[own] : 0;
  return strides;
}

void check_broadcasts(const Call& call, TensorAt tensor) {
  const Dims &own = tensor.of(call).shape, &wanted = call.tensors[0].shape;
  bool fits = own.size() <= wanted.size();
  for (int back = 1; fits && back <= own.size(); ++back)
    fits = own[own.size() - back] == 1 || own[own.size() - back] == wanted[wanted.size() - back];
  if (!fits) {
    call.options.op->refuse(name_of(call, tensor), " has shape ", own, "; it should be [", wanted[wanted.size() - 1],
                            "], the length of a row, or else broadcast to ", wanted);
  }
}

void Given::add_to(Cost& cost) const {
  if (shape() == Shape::vector || shape() == Shape::rows) cost.weight_bytes += size_of(dtype());
  cost.varies_by_row |= shape() > Shape::vector;
}

std::string Given::text() const {
  return cat("Given<", *this ? dtype() : DType::f32, ", Shape::", shape_names[shape_code], '>');
}

void Given::add_to(KernelSource& source, std::string_view alias, std::string_view member) const {
  source.spec.type(alias, text());
  source.parameter(cat(alias, "::Params"), member);
}

Broadcast::Broadcast(Declarations& declare, std::string_view name, Presence presence, Types types)
    : tensor(declare.tensor({.name = name, .optional = presence != Presence::required})),
      presence_(presence),
      types_(types),
      dtype_(declare.dtype),
      type_(declare.inferred({name, Field::Kind::dtype, 0})),
      shape_(declare.inferred(
          {declare.keep(cat(name, "_shape")), Field::Kind::choice, static_cast<i64>(Shape::vector), shape_names})) {}

Given Broadcast::given(const Problem& problem) const {
  if (!shape_.is_set(problem) || (presence_ == Presence::unusual && !type_.is_set(problem))) return {};
  return {static_cast<u8>((type_.is_set(problem) ? type_ : dtype_).of(problem) & 63),
          static_cast<u8>(shape_.of(problem) & 3)};
}

Layout Broadcast::describe(const Call& call, Problem& problem) const {
  const Tensor& own = tensor.of(call);
  const i64 n = columns_of(call.tensors[0]);
  const Shape shape = shape_of(own, n);
  if (shape != Shape::vector && own.given()) {
    if (shape_.at < 0)
      problem.op->refuse(name_of(call, tensor), " has shape ", own.shape, "; it should be [", n,
                         "], the length of a row");
    check_broadcasts(call, tensor);
  }
  type_.set(problem, as_field(own.dtype));
  shape_.set(problem, static_cast<i64>(shape));
  return shape == Shape::scalar ? Layout::dense : layout_of(own);
}

void Broadcast::check(const Problem& problem) const {
  const Given own = given(problem);
  if (tensor.at < 0 || (!own && presence_ != Presence::required)) return;
  const std::string_view name = problem.op->operands[tensor.at].name;
  if (!own) problem.op->refuse(name, " is missing");
  if (own.dtype() == dtype_.dtype(problem)) return;
  if (types_ == Types::that_of_x)
    problem.op->refuse(name, " is ", own.dtype(), "; it should be ", dtype_.dtype(problem), ", as x is");
  check_dtype(*problem.op, name, own.dtype(), wide_floats);
}

void Broadcast::make_canonical(Problem& problem) const {
  const bool is_given = static_cast<bool>(given(problem)), is_unusual = presence_ == Presence::unusual;
  if (!is_given || (!is_unusual && type_.of(problem) == dtype_.of(problem))) type_.set(problem, 0);
  if (!is_given && is_unusual) shape_.set(problem, static_cast<i64>(Shape::vector));
}

TensorAt Broadcast::keeps_apart(const Call& call, int outer, int inner) const {
  const Tensor &own = tensor.of(call), &x = call.tensors[0];
  return own.rank() < 2 || merge_in(broadcast_strides(own, x), x, outer, inner) ? TensorAt{} : tensor;
}

void Broadcast::pass(const Call& call, const Rows& rows, Plan& plan) const {
  const Tensor& own = tensor.of(call);
  if (shape_of(own, rows.n()) <= Shape::vector) {
    plan.append(own.data);
  } else {
    plan.append(rows.of(own.data, broadcast_strides(own, call.tensors[0])));
  }
}

/// One that varies from row to row does so along the last of the leading axes, as a weight for each head does.
void Broadcast::arrange(Call& call, const Tensor& x) const {
  const Given own = given(call.options);
  const i64 n = columns_of(x), rows = x.shape[x.rank() - 2];
  tensor.arrange(call, own.dtype(),
                 own.shape() == Shape::vector ? Dims{n} : Dims{rows, own.shape() == Shape::rows ? n : 1});
}

}  // namespace rtk::rows
