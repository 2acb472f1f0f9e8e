// Tensor maps, multicast masks and partitions, with no GPU.
#include <rt/rtkernels.h>

#include <set>

#include "common/cluster.h"
#include "core/extent.h"
#include "support/random_maps.h"
#include "support/rig.h"

namespace test {
namespace {

alignas(16) char memory[32];

Tensor tensor(DType dtype, const Dims& shape, const Dims& strides = {}) {
  return {memory, dtype, shape, strides.size() > 0 ? strides : rt::contiguous_strides(shape), Device::cuda()};
}

TEST(TensorMap, NamesEachBrokenRule) {
  const Tensor matrix = tensor(DType::bf16, {64, 64});
  const auto refused = [](const Tensor& view, const TensorMapOptions& options, std::string_view rule) {
    return fails_with([&] { rt::TensorMap(view, options); }, {"invalid_argument: tensor map", rule});
  };
  EXPECT_TRUE(
      refused(tensor(DType::bf16, {64, 60}), {.tile = {8, 8}}, "stride is 120 bytes; TMA needs multiples of 16"));
  EXPECT_TRUE(refused(tensor(DType::u8, {2, 64}, {i64{1} << 40, 1}), {.tile = {1, 16}}, "less than 2^40"));
  EXPECT_TRUE(refused(tensor(DType::i64, {(i64{1} << 32) + 1}), {.tile = {16}}, "1 to 2^32"));
  EXPECT_TRUE(refused(tensor(DType::bf16, {0, 64}), {.tile = {8, 8}}, "1 to 2^32"));
  EXPECT_TRUE(refused(tensor(DType::bf16, {64, 64}, {1, 64}), {.tile = {8, 8}}, "the last to be 1"));
  EXPECT_TRUE(refused({memory + 2, DType::bf16, {64, 64}, Device::cuda()}, {.tile = {8, 8}}, "aligned to 16"));
  EXPECT_TRUE(refused(tensor(DType::f32, {4, 4, 4, 4, 4, 8}), {.tile = {2, 2, 2, 2, 2, 4}},
                      "6 dimensions that cannot be folded"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 4}}, "multiple of 16 bytes"));
  EXPECT_TRUE(refused(matrix, {.tile = {8}}, "a side for each axis"));
  EXPECT_TRUE(refused(matrix, {.tile = {0, 8}}, "positive"));
  EXPECT_TRUE(refused(matrix, {.tile = {1024, 1024}}, "shared memory"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 8}, .swizzle = 48}, "32, 64 or 128"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 8}, .swizzle = 1}, "32, 64 or 128"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 8}, .multicast = 2}, "1 except on a multicast load"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 8}, .multicast = 0}, "1 except on a multicast load"));
  EXPECT_TRUE(refused(matrix, {.tile = {7, 8}, .use = TensorMapUse::multicast_load, .multicast = 2}, "shared equally"));
  EXPECT_TRUE(refused(matrix, {.tile = {8, 8}, .internal_type = DType::u8}, "cannot stand in"));
  EXPECT_TRUE(refused(tensor(DType::e4m3, {64}), {.tile = {16}, .fill_nan = true}, "filled with NaN"));
  EXPECT_TRUE(refused(tensor(DType::e4m3, {64}), {.tile = {16}, .use = TensorMapUse::reduce}, "cannot reduce e4m3"));
  EXPECT_TRUE(refused(tensor(DType::f64, {64}), {.tile = {16}, .use = TensorMapUse::reduce}, "cannot reduce f64"));
  EXPECT_TRUE(refused({static_cast<const void*>(memory), DType::u8, {64}, Device::cuda()},
                      {.tile = {16}, .use = TensorMapUse::store}, "const"));
}

TEST(TensorMap, WidensFoldsAndSplits) {
  const auto shape_of = [](const Tensor& view, const TensorMapOptions& options) {
    const rt_tensor_map_layout layout = rt::TensorMap(view, options).layout();
    return cat(layout.element_bytes, " bytes, box ", Dims(std::span(layout.box, layout.dimensions)), " x",
               layout.copies);
  };
  EXPECT_EQ(shape_of(tensor(DType::e4m3, {4096, 4096}), {.tile = {8, 2048}}), "8 bytes, box [256, 8] x1");
  EXPECT_EQ(shape_of(tensor(DType::e4m3, {4096, 4096}), {.tile = {8, 2048}, .rewritable = true}),
            "1 bytes, box [256, 8] x8");
  EXPECT_EQ(shape_of(tensor(DType::bf16, {4096, 4096}), {.tile = {512, 128}, .swizzle = 128}),
            "8 bytes, box [16, 256] x4");
  EXPECT_EQ(shape_of(tensor(DType::f32, {100, 8, 4}), {.tile = {2, 8, 4}}), "8 bytes, box [32] x1");
  EXPECT_EQ(shape_of(tensor(DType::f32, {100, 8, 4}), {.tile = {2, 8, 4}, .rewritable = true}),
            "4 bytes, box [4, 8, 2] x1");
  EXPECT_EQ(shape_of(tensor(DType::f32, {1001, 3}), {.tile = {4, 3}}), "4 bytes, box [12] x1");
  EXPECT_EQ(
      shape_of(tensor(DType::f32, {64, 64}), {.tile = {32, 16}, .use = TensorMapUse::multicast_load, .multicast = 4}),
      "8 bytes, box [8, 8] x4");
}

/// Moves a tile as the engine would, but moves each byte's offset in the tensor, or -1 for fill.
std::map<u32, i64> simulate_load(const DerivedMap& map, const int (&origin)[Dims::max_rank]) {
  const DescriptorFields& fields = map.fields;
  std::map<u32, i64> shared;
  for (u32 copy = 0; copy < map.tile.copies; ++copy) {
    const auto start = map.tile.coordinates(origin, copy);
    const u32 row_bytes = fields.box[0] * fields.element_bytes();
    for (u32 byte = 0; byte < map.tile.box_bytes; ++byte) {
      i64 offset = i64{start.along[0]} * fields.element_bytes() + byte % row_bytes;
      bool inside = offset < static_cast<i64>(fields.sizes[0]) * fields.element_bytes();
      for (u32 d = 1, rest = byte / row_bytes; d < static_cast<u32>(fields.rank); rest /= fields.box[d++]) {
        const u64 at = start.along[d] + rest % fields.box[d];
        inside &= at < fields.sizes[d];
        offset += static_cast<i64>(at * fields.strides[d]);
      }
      const u32 place = copy * map.tile.box_pitch + byte / row_bytes * std::max<u32>(row_bytes, fields.swizzle_bytes) +
                        byte % row_bytes;
      shared[fields.swizzle_bytes == 0 ? place : place ^ place / 128 % (fields.swizzle_bytes / 16) * 16] =
          inside ? offset : -1;
    }
  }
  return shared;
}

TEST(TensorMap, PutsEveryElementWhereItsOffsetSays) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const auto [view, options] = random_map_request(round % 5 + 1, random);
    const DerivedMap map = derive_map(view, options);
    int origin[Dims::max_rank] = {};
    for (int axis = 0; axis < view.rank(); ++axis) {
      origin[axis] =
          static_cast<int>(random.between(0, (view.shape[axis] - 1) / options.tile[axis]) * options.tile[axis]);
    }
    const std::map<u32, i64> shared = simulate_load(map, origin);
    const i64 elements = element_count({nullptr, view.dtype, options.tile, view.device});
    ASSERT_EQ(std::ssize(shared), elements * size_of(view.dtype));
    ASSERT_LT(shared.rbegin()->first, map.tile.shared_bytes());
    for (i64 flat = 0; flat < elements; ++flat) {
      int index[Dims::max_rank] = {};
      std::ranges::copy(unflatten(flat, options.tile), index);
      i64 offset = 0;
      for (int axis = 0; axis < view.rank() && offset >= 0; ++axis) {
        offset = origin[axis] + index[axis] < view.shape[axis]
                     ? offset + (origin[axis] + index[axis]) * view.strides[axis] * size_of(view.dtype)
                     : -1;
      }
      ASSERT_EQ(shared.at(map.tile.offset(index)), offset) << cat(view.shape, view.strides, options.tile);
    }
  }
}

TEST(Cluster, MasksAgreeWithBruteForce) {
  using rt::device::ClusterLayout;
  for (i64 code = 0; code < 256; ++code) {
    const auto sizes = unflatten(code, {4, 4, 4, 4});
    const Dims shape{sizes[3] + 1, sizes[2] + 1, sizes[1] + 1, sizes[0] + 1};  // K first, since V varies fastest.
    const ClusterLayout layout{{u32(shape[3]), u32(shape[2]), u32(shape[1]), u32(shape[0])}};
    const i64 blocks = shape[0] * shape[1] * shape[2] * shape[3];
    for (u32 rank = 0; rank < blocks && blocks <= 16; ++rank) {
      for (int mode = 0; mode < 4; ++mode) {
        u32 mask = 0;
        for (u32 other = 0; other < blocks; ++other) {
          auto there = unflatten(other, shape);
          there[3 - mode] = unflatten(rank, shape)[3 - mode];
          mask |= there == unflatten(rank, shape) ? 1U << other : 0;
        }
        ASSERT_EQ(layout.multicast_mask(rank, static_cast<ClusterLayout::Mode>(mode)), mask);
      }
    }
  }
}

TEST(Cluster, PartitionsCoverEverythingOnceAndEvenly) {
  for (u32 count = 0; count <= 40; ++count) {
    for (u32 members = 1; members <= 16; ++members) {
      u32 next = 0;
      for (u32 member = 0; member < members; ++member) {
        const auto [begin, end] = rt::device::partition(count, member, members);
        ASSERT_EQ(begin, std::exchange(next, end));
        ASSERT_LE(end - begin - count / members, 1U);
      }
      ASSERT_EQ(next, count);
    }
  }
}

}  // namespace
}  // namespace test
