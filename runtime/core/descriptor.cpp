#include "core/descriptor.h"

namespace rtk {
namespace {

constexpr int alignment = 16;
constexpr u64 max_box_bytes = 228 << 10;

}  // namespace

int DescriptorFields::element_bytes() const {
  constexpr int bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  return bytes[static_cast<int>(element)];
}

void DescriptorFields::check() const {
  require_of_map(rank >= 1 && rank <= max_rank, "it has ", rank, " dimensions that cannot be folded; TMA takes 1 to ",
                 max_rank);
  require_of_map(address_of(address) % alignment == 0, "the base address is ", address_of(address) % alignment,
                 " past a multiple of 16; TMA needs it aligned to 16 bytes");
  u64 box_bytes = element_bytes();
  for (int d = 0; d < rank; ++d) {
    require_of_map(sizes[d] >= 1 && sizes[d] <= max_size, "a dimension has size ", sizes[d], "; TMA takes 1 to 2^32");
    require_of_map(d == 0 || strides[d] % alignment == 0, "a stride is ", strides[d],
                   " bytes; TMA needs multiples of 16 bytes");
    require_of_map(d == 0 || strides[d] < stride_limit, "a stride is ", strides[d], " bytes; TMA needs less than 2^40");
    require_of_map(box[d] >= 1 && box[d] <= max_box_side, "a box side is ", box[d], "; TMA takes 1 to ", max_box_side);
    box_bytes *= box[d];
  }
  const int inner = static_cast<int>(box[0]) * element_bytes();
  require_of_map(inner % alignment == 0, "the inner side of the box is ", inner,
                 " bytes; TMA needs a multiple of 16 bytes");
  require_of_map(swizzle_bytes == 0 || inner <= swizzle_bytes, "the inner side of the box is ", inner,
                 " bytes; it cannot exceed the swizzle span of ", swizzle_bytes);
  require_of_map(box_bytes <= max_box_bytes, "the box takes ", box_bytes, " bytes, which no shared memory holds");
  require_of_map(!fill_nan || element >= Element::f16, "only f16, bf16, f32 and f64 can be filled with NaN");
}

}  // namespace rtk
