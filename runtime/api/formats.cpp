// The entry points of dequantize and tensor_scale, and of the layout that a format's tensors take.
#include "api/arguments.h"
#include "api/status.h"
#include "ops/ops.h"
#include "ops/rows/format/storage.h"

using namespace rtk;

namespace {

template <typename Enum>
Enum read_choice(std::string_view name, int value, std::span<const std::string_view> names) {
  if (value < 0 || value >= std::ssize(names))
    refuse("quantized_layout: ", name, " is ", value, "; it should stand for one of: ", join(names));
  return static_cast<Enum>(value);
}

}  // namespace

rt_status rt_dequantize(const rt_tensor* q, const rt_tensor* scales, const rt_tensor* out,
                        const rt_dequantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(dequantize_op(), launch, q, scales, out, c.format, c.group, c.scale_layout, c.inv_scale, c.per_matrix,
            c.group_rows);
  });
}

rt_status rt_tensor_scale(const rt_tensor* x, const rt_tensor* scale, const rt_tensor_scale_options* options,
                          const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(tensor_scale_op(), launch, x, scale, c.q_max, c.amax_floor);
  });
}

rt_status rt_quantized_layout(int32_t rank, const int64_t* shape, const rt_quantized_layout_options* options,
                              rt_tensor_layout* q, rt_tensor_layout* scales) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    if (rank < 1 || rank > Dims::max_rank)
      refuse("quantized_layout: the shape has rank ", rank, "; it should be from 1 to ", Dims::max_rank);
    const rows::Storage storage{read_choice<rt::Format>("format", c.format, rows::format_names),
                                c.group,
                                read_choice<rt::ScaleLayout>("scale_layout", c.scale_layout, rows::scale_layout_names),
                                static_cast<DType>(c.q_type),
                                static_cast<DType>(c.scale_type),
                                c.per_matrix != 0};
    const Dims x = std::span(non_null(shape, "shape"), rank);
    const rt::TensorLayout of_scales = storage.layout_of_scales("quantized_layout", x, rows::Columns::aligned);
    write_layout(q, storage.layout_of_q("quantized_layout", x), "q");
    write_layout(scales, of_scales, "scales");
  });
}
