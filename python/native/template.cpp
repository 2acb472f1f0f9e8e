// Registering a template. It is then an op like any other, which `call` runs.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "geometry.h"
#include "module.h"
#include "op.h"

namespace rtpy {
namespace {

using std::string;
using ConfigFields = std::array<std::int32_t, 6>;

Op register_template(const string& name, const string& file, const string& gpu_source, const string& cpu_source,
                     const string& arguments, const std::vector<ConfigFields>& space, nb::handle function,
                     bool replace) {
  std::vector<rt_config> configs;
  configs.reserve(space.size());
  for (const auto& [block_m, block_n, num_warps, num_stages, num_ctas, tma] : space)
    configs.push_back({sizeof(rt_config), block_m, block_n, num_warps, num_stages, num_ctas, tma});
  auto geometry = std::make_unique<Geometry>(function);
  const rt_template_spec spec{.struct_size = sizeof(spec),
                              .space_size = static_cast<std::int32_t>(configs.size()),
                              .space = configs.data(),
                              .name = name.c_str(),
                              .file = file.c_str(),
                              .gpu_source = gpu_source.c_str(),
                              .cpu_source = cpu_source.c_str(),
                              .arguments = arguments.c_str(),
                              .geometry = Geometry::answer,
                              .user = geometry.get(),
                              .replace = replace ? 1 : 0};
  const rt_template* handle = nullptr;
  {
    const WithoutGil released;
    rt::detail::check(rt_template_register(&spec, &handle));
  }
  std::ignore = geometry.release();
  // A template's handle is its op's. Finding the op by name could give one that another thread has registered since.
  return Op(reinterpret_cast<const rt_op*>(handle));
}

}  // namespace

void bind_templates(nb::module_& module) { module.def("register_template", register_template); }

}  // namespace rtpy
