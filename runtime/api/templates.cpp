// The entry points for tensor maps and users' templates.
#include "api/boundary.h"
#include "ops/user_op.h"

namespace rtk {
namespace {

using Kind = UserArgument::Kind;

TensorMapOptions read_map_options(const rt_tensor_map_options* given) {
  const auto c = read_struct(non_null(given, "options"), "options");
  if (c.rank < 0 || c.rank > Dims::max_rank)
    refuse("tensor map: the tile has rank ", c.rank, "; it should be from 1 to ", Dims::max_rank);
  return {c.rank > 0 ? Dims(std::span(non_null(c.tile, "tile"), c.rank)) : Dims(),
          static_cast<TensorMapUse>(c.use),
          c.swizzle,
          c.multicast == 0 ? 1 : c.multicast,
          c.fill_nan != 0,
          c.rewritable != 0,
          static_cast<DType>(c.internal_type)};
}

/// The caller's structs may have another size than ours, and say so in the first.
template <typename Struct>
Struct read_element(const Struct* array, int index, std::string_view name) {
  const std::size_t size = non_null(array, name)->struct_size;
  return read_struct(reinterpret_cast<const Struct*>(reinterpret_cast<const char*>(array) + index * size), name);
}

void read_argument(const Op& op, const UserArgument& declared, const rt_argument& given, Call& call, UserValue& value) {
  const auto type = static_cast<DType>(given.type);
  if ((declared.operand >= 0) != (given.tensor != nullptr) || (given.map != nullptr && declared.kind != Kind::map) ||
      (declared.kind == Kind::lamport) != (given.type == RT_LAMPORT_VIEW)) {
    constexpr std::string_view kinds[] = {"a tensor", "a tensor or a tensor map", "a number", "an integer",
                                          "a communicator's view"};
    op.refuse(declared.name, " should be ", kinds[static_cast<int>(declared.kind)]);
  }
  if (declared.operand >= 0) {
    read_tensor(given.tensor, declared.name, call.tensors[declared.operand]);
    value.has_map = given.map != nullptr;
    if (value.has_map) value.map = read_map_options(given.map);
    return;
  }
  if (declared.kind == Kind::lamport) {
    value.view = non_null(given.number, declared.name);
    return;
  }
  const auto wanted = static_cast<DType>(declared.type.number);
  if (declared.kind == Kind::scalar ? type != wanted : type != DType::i32 && type != DType::i64) {
    op.refuse(declared.name, " is ", type, " (", size_of(type), " bytes); it should be ",
              declared.kind == Kind::scalar ? cat(wanted, " (", size_of(wanted), " bytes)") : "an integer");
  }
  std::memcpy(&value.bits, non_null(given.number, declared.name), size_of(type));
  if (declared.kind != Kind::constant) return;
  if (value.bits > INT32_MAX) op.refuse(declared.name, " should be from 0 to ", INT32_MAX);
  call.options[declared.type.field] = static_cast<i64>(value.bits);
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_tensor_map_derive(const rt_tensor* tensor, const rt_tensor_map_options* options,
                               rt_tensor_map_layout* layout) {
  return guarded([&] {
    Tensor view;
    read_tensor(non_null(tensor, "tensor"), "tensor", view);
    const auto [fields, tile] = derive_map(view, read_map_options(options));
    rt_tensor_map_layout c{
        0, fields.rank, fields.element_bytes(), static_cast<int>(tile.copies), tile.bytes(), tile.shared_bytes()};
    for (int d = 0; d < fields.rank; ++d) {
      c.sizes[d] = static_cast<i64>(fields.sizes[d]);
      c.box[d] = fields.box[d];
    }
    write_struct(layout, c, "layout");
  });
}

rt_status rt_template_register(const rt_template_spec* spec, const rt_template** handle) {
  return guarded([&] {
    const auto c = read_struct(non_null(spec, "spec"), "spec");
    const auto text = [](const char* given) { return std::string(given != nullptr ? given : ""); };
    UserTemplate definition{text(c.name),      text(c.file), text(c.gpu_source), text(c.cpu_source),
                            text(c.arguments), {},           c.geometry,         c.user};
    for (int at = 0; at < c.space_size; ++at) definition.space.push_back(to_config(read_element(c.space, at, "space")));
    non_null(handle, "handle");
    std::unique_ptr<UserOp> op = make_user_op(std::move(definition));
    engine().add_op(*op);
    *handle = reinterpret_cast<const rt_template*>(op.release());
  });
}

rt_status rt_template_launch(const rt_template* handle, const rt_argument* arguments, int32_t count,
                             const rt_launch* launch) {
  return guarded([&] {
    const auto& op = *reinterpret_cast<const UserOp*>(non_null(handle, "handle"));
    if (count != std::ssize(op.arguments())) {
      std::vector<std::string> names;
      for (const UserArgument& argument : op.arguments()) names.push_back(argument.name);
      op.refuse("it was given ", count, " arguments; it takes ", names.size(), " (", join(names), ')');
    }
    const Launch options = read_launch(launch);
    std::array<UserValue, RT_MAX_ARGUMENTS> values;
    Call call{.options = {.op = &op, .config = options.config}, .extra = values.data()};
    for (int at = 0; at < count; ++at)
      read_argument(op, op.arguments()[at], read_element(arguments, at, "arguments"), call, values[at]);
    engine().run(call, options);
  });
}
