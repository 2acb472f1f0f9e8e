#include "ops/rows/tensors.h"

#include "ops/common.h"

namespace rtk::rows {
namespace {

constexpr Port vector_ports[] = {Port::pre0, Port::pre1, Port::post0, Port::post1};

i64 groups_in_row(const Preset& preset, const Problem& problem) {
  const i64 group = preset.get(problem, Option::group);
  return group != 0 ? preset.get(problem, Option::n) / group : 1;
}

void check_scales(const Preset& preset, const Tensor& scales, const Problem& problem) {
  check_dtype(*problem.op, "scales", scales.dtype, {DType::f32});
  const i64 m = preset.get(problem, Option::m);
  const i64 groups = groups_in_row(preset, problem);
  if (scales.shape != Dims{m, groups} && (groups != 1 || scales.shape != Dims{m})) {
    preset.refuse("scales has shape ", scales.shape, "; it should be ", groups == 1 ? cat(Dims{m}, " or ") : "",
                  Dims{m, groups}, ", one for each ", preset.get(problem, Option::group) != 0 ? "group" : "row");
  }
}

}  // namespace

Problem describe(const Preset& preset, const Call& call) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  const Tensor& x = tensor(Port::x);
  const Tensor& out = tensor(Port::out);
  if (x.rank() != 2) preset.refuse("x has shape ", x.shape, "; it should be [m, n]");
  if (out.shape != x.shape)
    preset.refuse(preset.name(Port::out), " has shape ", out.shape, "; it should be ", x.shape, ", as x is");
  Problem problem = call.options;
  preset.set(problem, Option::dtype, as_field(x.dtype));
  preset.set(problem, Option::out, as_field(out.dtype));
  preset.set(problem, Option::m, x.shape[0]);
  preset.set(problem, Option::n, x.shape[1]);
  problem.layout = std::max(layout_of(x), layout_of(out));
  for (const Port port : vector_ports) {
    const Tensor& vector = tensor(port);
    if (!vector.given()) continue;
    if (vector.shape != Dims{x.shape[1]}) {
      preset.refuse(preset.name(port), " has shape ", vector.shape, "; it should be [", x.shape[1],
                    "], the length of a row");
    }
    check_dtype(*problem.op, preset.name(port), vector.dtype, wide_floats);
    problem.layout = std::max(*problem.layout, layout_of(vector));
  }
  preset.set(problem, Option::pre, as_field(tensor(Port::pre0).dtype, tensor(Port::pre1).dtype));
  preset.set(problem, Option::post, as_field(tensor(Port::post0).dtype, tensor(Port::post1).dtype));
  if (preset.quantizes()) {
    check_options(preset, problem);
    check_scales(preset, tensor(Port::scales), problem);
  }
  return problem;
}

void pass_tensors(const Preset& preset, const Call& call, device::RowParams& params) {
  const auto tensor = [&](Port port) -> const Tensor& { return preset.tensor(call, port); };
  params.x = tensor(Port::x).data;
  params.out = tensor(Port::out).data;
  params.m = tensor(Port::x).shape[0];
  params.n = tensor(Port::x).shape[1];
  params.x_stride = params.m > 1 ? tensor(Port::x).strides[0] : 0;
  params.out_stride = params.m > 1 ? tensor(Port::out).strides[0] : 0;
  params.pre[0] = tensor(Port::pre0).data;
  params.pre[1] = tensor(Port::pre1).data;
  params.post[0] = tensor(Port::post0).data;
  params.post[1] = tensor(Port::post1).data;
  const Tensor& scales = tensor(Port::scales);
  params.scales = static_cast<float*>(scales.data);
  params.scales_row_stride = scales.strides[0];
  params.scales_group_stride = scales.rank() == 2 ? scales.strides[1] : 0;
}

Call arrange(const Preset& preset, const Problem& problem) {
  const Recipe recipe = recipe_of(preset, problem);
  const i64 m = preset.get(problem, Option::m);
  const i64 n = preset.get(problem, Option::n);
  Call call{problem};
  const auto place = [&](Port port, TypeCode type, const Dims& shape) {
    if (type && preset.has(port)) call.tensors[preset.position(port)] = unplaced(type.dtype(), shape);
  };
  place(Port::x, recipe.in, {m, n});
  place(Port::out, recipe.out, {m, n});
  place(Port::scales, DType::f32, recipe.group() != 0 ? Dims{m, groups_in_row(preset, problem)} : Dims{m});
  place(Port::pre0, recipe.pre[0], {n});
  place(Port::pre1, recipe.pre[1], {n});
  place(Port::post0, recipe.post[0], {n});
  place(Port::post1, recipe.post[1], {n});
  return call;
}

}  // namespace rtk::rows
