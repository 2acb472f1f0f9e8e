#include "ops/rows/tensors.h"

#include <numeric>
#include <optional>
#include <tuple>

#include "core/extent.h"
#include "ops/common.h"

namespace rtk::rows {
namespace {

constexpr Port row_ports[] = {Port::x, Port::second, Port::out, Port::residual_out, Port::normed};
constexpr Port vector_ports[] = {Port::pre0, Port::pre1, Port::post0, Port::post1};

i64 columns_of(const Tensor& tensor) { return tensor.shape[tensor.rank() - 1]; }
i64 column_stride(const Tensor& tensor) { return tensor.given() ? tensor.strides[tensor.rank() - 1] : 0; }

bool is_swizzled(const Preset& preset, const Call& call) {
  return preset.choice<ScaleLayout>(call.options, Option::scale_layout) == ScaleLayout::swizzled;
}

/// A swizzled scale's place follows from its row's number. These are the strides of that number along the leading axes.
Dims row_numbers(const Preset& preset, const Call& call) {
  Dims shape = preset.tensor(call, Port::x).shape;
  shape[shape.size() - 1] = 1;
  if (preset.get(call.options, Option::per_matrix) != 0 && shape.size() > 2)
    shape[shape.size() - 2] = round_up(shape[shape.size() - 2], device::scale_tile_rows);
  return rt::contiguous_strides(shape);
}

/// The leading axes of a call, merged into the two that a kernel knows.
struct LeadingAxes {
  struct Merged {
    i64 size = 1;
    int innermost = -1;  // The axis whose stride it has; -1 if its size is 1.

    i64 stride_in(const Dims& strides) const { return innermost >= 0 ? strides[innermost] : 0; }
  };

  Merged tokens;
  Merged heads;
};

/// The first tensor with rows in which `outer` does not carry on where `inner` ends.
std::optional<Port> keeps_apart(const Preset& preset, const Call& call, int outer, int inner) {
  const auto merge_in = [&](Port port) {
    const Tensor& tensor = preset.tensor(call, port);
    return !tensor.given() || tensor.strides[outer] == tensor.strides[inner] * tensor.shape[inner];
  };
  for (const Port port : row_ports) {
    if (!merge_in(port)) return port;
  }
  const auto numbers_merge = [&] {
    const Dims numbers = row_numbers(preset, call);
    return numbers[outer] == numbers[inner] * preset.tensor(call, Port::x).shape[inner];
  };
  return (is_swizzled(preset, call) ? numbers_merge() : merge_in(Port::scales)) ? std::nullopt
                                                                                : std::optional(Port::scales);
}

/// For a call that has at least one row.
LeadingAxes merge_leading_axes(const Preset& preset, const Call& call) {
  const Tensor& x = preset.tensor(call, Port::x);
  LeadingAxes axes;
  LeadingAxes::Merged* current = &axes.tokens;
  for (int axis = 0; axis < x.rank() - 1; ++axis) {
    if (x.shape[axis] == 1) continue;
    if (const auto port =
            current->innermost >= 0 ? keeps_apart(preset, call, current->innermost, axis) : std::nullopt) {
      if (current == &axes.heads) {
        preset.refuse("the leading axes of shape ", x.shape,
                      " should merge into two, in the same way in every tensor; ", preset.name(*port), " has strides ",
                      preset.tensor(call, *port).strides);
      }
      current = &axes.heads;
    }
    *current = {current->size * x.shape[axis], axis};
  }
  return axes;
}

bool are_interleaved(const Tensor& gate, const Tensor& up) {
  return column_stride(gate) == 2 && up.strides == gate.strides &&
         address_of(up.data) == address_of(gate.data) + size_of(gate.dtype);
}

/// The matrix whose even columns are `gate`.
Tensor with_odd_columns(Tensor gate) {
  gate.shape[gate.rank() - 1] *= 2;
  gate.strides[gate.rank() - 1] = 1;
  return gate;
}

/// The tensors that have a row for each of x's. Returns their layout.
Layout describe_rows(const Preset& preset, const Call& call, Problem& problem) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  const Tensor& x = tensor(Port::x);
  if (x.rank() == 0) preset.refuse(preset.name(Port::x), " has shape []; it should be [..., n]");
  Layout layout = Layout::dense;
  for (const Port port : row_ports) {
    const Tensor& other = tensor(port);
    if (!other.given()) continue;
    if (other.shape != x.shape && !(port == Port::out && preset.has_format())) {
      preset.refuse(preset.name(port), " has shape ", other.shape, "; it should be ", x.shape, ", as ",
                    preset.name(Port::x), " is");
    }
    if (port != Port::out && other.dtype != x.dtype)
      preset.refuse(preset.name(port), " is ", other.dtype, "; it should be ", x.dtype, ", as ", preset.name(Port::x),
                    " is");
    layout = std::max(layout, layout_of(other));
  }
  if (preset.source() == SourceKind::norm && tensor(Port::second).given() != tensor(Port::residual_out).given())
    preset.refuse("residual_out is given, but no residual");

  preset.set(problem, Option::dtype, as_field(x.dtype));
  preset.set(problem, Option::out, as_field(tensor(Port::out).dtype));
  preset.set(problem, Option::n, columns_of(x));
  preset.set(problem, Option::residual, tensor(Port::second).given() ? 1 : 0);
  preset.set(problem, Option::normed, tensor(Port::normed).given() ? 1 : 0);
  const bool interleaved = preset.source() == SourceKind::gated && are_interleaved(x, tensor(Port::second));
  preset.set(problem, Option::interleaved, interleaved ? 1 : 0);
  return interleaved ? std::max(layout_of(with_odd_columns(x)), layout_of(tensor(Port::out))) : layout;
}

/// The tensors that have a value for each column. Returns their layout.
Layout describe_vectors(const Preset& preset, const Call& call, Problem& problem) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  const i64 n = preset.get(problem, Option::n);
  const i64 width = preset.get(problem, Option::width);
  const Tensor& weight = tensor(Port::weight);
  if (weight.given() && weight.shape != Dims{n})
    preset.refuse("weight has shape ", weight.shape, "; it should be [", n, "], the length of a row");
  Layout layout = layout_of(weight);
  for (const Port port : vector_ports) {
    const Tensor& vector = tensor(port);
    if (!vector.given()) continue;
    if (vector.rank() != 1 || (vector.shape[0] != n && vector.shape[0] != width)) {
      preset.refuse(preset.name(port), " has shape ", vector.shape, "; it should be [", n,
                    "], the length of a row, or [", width, "], the width");
    }
    check_dtype(*problem.op, preset.name(port), vector.dtype, wide_floats);
    // One that repeats within a lane's run has to be read element by element.
    const bool ends_in_run = vector.shape[0] != n && vector.shape[0] % vector_bytes != 0;
    layout = std::max(layout, ends_in_run ? Layout::unaligned : layout_of(vector));
  }
  preset.set(problem, Option::weight, as_field(weight.dtype));
  preset.set(problem, Option::pre, as_field(tensor(Port::pre0).dtype, tensor(Port::pre1).dtype));
  preset.set(problem, Option::post, as_field(tensor(Port::post0).dtype, tensor(Port::post1).dtype));
  return layout;
}

void check_scales_shape(const Preset& preset, const Storage& storage, const Tensor& scales, const Dims& x) {
  const Dims wanted = storage.scales_shape(x);
  if (storage.layout == ScaleLayout::swizzled) {
    Storage by_matrix = storage;
    by_matrix.per_matrix = true;
    const i64 count = is_empty(scales) ? 0 : element_count(scales);
    const auto holds = [&](const Dims& shape) {
      return count == std::reduce(shape.begin(), shape.end(), i64{1}, std::multiplies());
    };
    // Matrices of whole tiles, and a single matrix, lie the same either way.
    if (!storage.per_matrix && by_matrix.matrices(x) > 1 && by_matrix.rows_together(x) % device::scale_tile_rows != 0 &&
        scales.rank() > 1 && (scales.shape[0] == x[0] || scales.shape[0] == by_matrix.matrices(x)) && count != 0 &&
        holds(by_matrix.scales_shape(x))) {
      preset.refuse("scales has shape ", scales.shape, ", as if each matrix of ", x,
                    " had swizzled scales of its own; set "
                    "per_matrix for that, or pass ",
                    wanted, " for one layout of all the rows");
    }
    if (holds(wanted) && (count == 0 || is_contiguous(scales))) return;
    preset.refuse("scales has shape ", scales.shape, " and strides ", scales.strides, "; swizzled, it should be ",
                  wanted,
                  " or another contiguous shape of that size: the rows rounded up to 128, times the groups to 4");
  }
  if (scales.shape == wanted) return;
  Dims leading = wanted;
  leading.resize(leading.size() - 1);
  const bool has_one = wanted[wanted.size() - 1] == 1;
  if (has_one && scales.shape == leading) return;
  preset.refuse("scales has shape ", scales.shape, "; it should be ", has_one ? cat(leading, " or ") : "", wanted,
                ", one for each ",
                storage.layout == ScaleLayout::packed ? "four groups"
                : storage.group_size() != 0           ? "group"
                                                      : "row");
}

/// q, scales and inv_scale. Returns the layout of the scales, where that matters.
Layout describe_format(const Preset& preset, const Call& call, Problem& problem) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  const auto& [x, q, scales, inv_scale] =
      std::tie(tensor(Port::x), tensor(Port::out), tensor(Port::scales), tensor(Port::inv_scale));
  preset.set(problem, Option::scales, as_field(scales.dtype));
  preset.set(problem, Option::inv_scale, inv_scale.given() ? 1 : 0);
  Storage storage = storage_of(preset, problem);
  storage.q = q.dtype;

  const bool is_static = inv_scale.given() && storage.format == Format::none;
  if (is_static && scales.given()) preset.refuse("inv_scale contradicts scales: a static quantiser has no scales");
  if (!is_static && !scales.given())
    preset.refuse("scales is missing; only a static quantiser has none, and that takes inv_scale and no format");
  if (inv_scale.given() && (inv_scale.dtype != DType::f32 || is_empty(inv_scale) || element_count(inv_scale) != 1))
    preset.refuse("inv_scale is ", inv_scale.dtype, " of shape ", inv_scale.shape, "; it should be one f32");

  storage.check(preset.name(), columns_of(x));  // The shapes mean nothing until this is known to be sound.
  if (const Dims wanted = storage.q_shape(x.shape); q.shape != wanted) {
    preset.refuse("q has shape ", q.shape, "; it should be ", wanted,
                  storage.codes_in_byte() == 1 ? ", as " : ", with a byte for every two columns of ",
                  preset.name(Port::x), storage.codes_in_byte() == 1 ? " is" : "");
  }
  if (scales.given()) check_scales_shape(preset, storage, scales, x.shape);
  return storage.layout == ScaleLayout::swizzled ? layout_of(scales) : Layout::dense;
}

void pass_swizzled(const Preset& preset, const Call& call, const LeadingAxes& axes, device::RowParams& params) {
  const Dims numbers = row_numbers(preset, call);
  params.scales.token_stride = axes.tokens.stride_in(numbers);
  params.scales.head_stride = axes.heads.stride_in(numbers);
  params.scales_group_stride = round_up(params.groups, device::scale_tile_groups) * device::scale_tile_rows;
  const Storage storage = storage_of(preset, call.options);
  params.matrices = params.groups != 0 ? storage.matrices(preset.tensor(call, Port::x).shape) : 0;
  params.matrix_rows = storage.rows_together(preset.tensor(call, Port::x).shape);
}

}  // namespace

Problem describe(const Preset& preset, const Call& call) {
  Problem problem = call.options;
  const Layout of_rows = describe_rows(preset, call, problem);
  problem.layout = std::max(of_rows, describe_vectors(preset, call, problem));
  if (preset.has_format()) problem.layout = std::max(*problem.layout, describe_format(preset, call, problem));
  const Tensor& x = preset.tensor(call, Port::x);
  const bool has_work = x.rank() != 2 && has_elements_to_write(call);
  const LeadingAxes axes = has_work ? merge_leading_axes(preset, call) : LeadingAxes{{x.rank() == 2 ? x.shape[0] : 0}};
  preset.set(problem, Option::m, axes.tokens.size);
  preset.set(problem, Option::heads, axes.heads.size);
  return problem;
}

void pass_tensors(const Preset& preset, const Call& call, const Quantizer& quantizer, device::RowParams& params) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  const Tensor& x = tensor(Port::x);
  auto [tokens, heads] = merge_leading_axes(preset, call);
  if (heads.size > tokens.size) std::swap(heads, tokens);  // Teams walk down the first, so it should be the longer.
  params.n = columns_of(x);
  params.tokens = tokens.size;
  params.heads = divisor(heads.size);

  const auto pass_rows = [&](Port port, device::RowTensor& to) {
    const Tensor& rows = tensor(port);
    if (rows.given()) to = {rows.data, tokens.stride_in(rows.strides), heads.stride_in(rows.strides), 0};
  };
  pass_rows(Port::x, params.inputs[0]);
  pass_rows(Port::second, params.inputs[1]);
  pass_rows(Port::out, params.out);
  pass_rows(Port::scales, params.scales);
  pass_rows(Port::residual_out, params.residual_out);
  pass_rows(Port::normed, params.normed);
  params.column_strides[0] = column_stride(x);
  params.column_strides[1] = column_stride(tensor(Port::second));
  if (tensor(Port::scales).rank() == x.rank()) params.scales_group_stride = column_stride(tensor(Port::scales));
  params.groups = quantizer.group() != 0 ? (params.n + quantizer.group() - 1) >> quantizer.log_group : 1;
  params.inv_scale = static_cast<const float*>(tensor(Port::inv_scale).data);
  if (is_swizzled(preset, call)) pass_swizzled(preset, call, {tokens, heads}, params);

  const auto vectors = [&](const Tensor& first, const Tensor& second) {
    return device::FactorVectors{{first.data, second.data}, {first.shape[0] != params.n, second.shape[0] != params.n}};
  };
  params.weight = tensor(Port::weight).data;
  params.pre = vectors(tensor(Port::pre0), tensor(Port::pre1));
  params.post = vectors(tensor(Port::post0), tensor(Port::post1));
}

Call arrange(const Preset& preset, const Problem& problem) {
  const Recipe recipe = recipe_of(preset, problem);
  const i64 m = preset.get(problem, Option::m);
  const i64 heads = preset.get(problem, Option::heads);
  const i64 n = preset.get(problem, Option::n);
  const auto rows_of = [&](auto columns) { return heads != 1 ? Dims{m, heads, columns} : Dims{m, columns}; };
  Call call{problem};
  const auto place = [&](Port port, bool wanted, TypeCode type, const Dims& shape) {
    if (wanted && type) call.tensors[preset.position(port)] = unplaced(type.dtype(), shape);
  };
  place(Port::x, true, recipe.in, rows_of(n));
  place(Port::second, recipe.inputs() == 2, recipe.in, rows_of(n));
  place(Port::weight, true, recipe.weight, {n});
  const Storage storage = storage_of(preset, problem);
  place(Port::out, true, recipe.out, storage.q_shape(rows_of(n)));
  const Dims scales = storage.scales_shape(rows_of(n));
  place(Port::scales, recipe.quantizes() && !recipe.quantizer.is_static(), storage.scales_type(),
        storage.layout == ScaleLayout::swizzled && scales.size() == 2 ? Dims{static_cast<u64>(scales[0]) * scales[1]}
                                                                      : scales);
  place(Port::inv_scale, preset.get(problem, Option::inv_scale) != 0, DType::f32, {1});
  place(Port::residual_out, recipe.has_residual, recipe.in, rows_of(n));
  place(Port::normed, recipe.keeps_normed, recipe.in, rows_of(n));
  place(Port::pre0, true, recipe.pre[0], {n});
  place(Port::pre1, true, recipe.pre[1], {n});
  place(Port::post0, true, recipe.post[0], {n});
  place(Port::post1, true, recipe.post[1], {n});

  // x leaves out one head of each token, so that its leading axes do not merge.
  Tensor& x = call.tensors[preset.position(Port::x)];
  const u64 step = preset.get(problem, Option::interleaved) != 0 ? 2 : 1;
  x.strides = heads != 1 ? Dims{(static_cast<u64>(heads) + 1) * n * step, n * step, step} : Dims{n * step, step};
  if (step == 2) call.tensors[1].strides = x.strides;
  return call;
}

}  // namespace rtk::rows
