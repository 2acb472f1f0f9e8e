// The entry points for tensor maps and users' templates.
#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "ops/user/op.h"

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
    engine().add_op(*op, c.replace != 0);
    *handle = reinterpret_cast<const rt_template*>(static_cast<const Op*>(op.release()));
  });
}
