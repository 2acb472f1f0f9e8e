// The TMA helpers on a real GPU, each checked by the bytes that it moves.
#include <rt/rtkernels.h>

#include <cmath>

#include "core/extent.h"
#include "support/array.h"
#include "support/graph.h"
#include "support/random_maps.h"
#include "support/rig.h"

namespace test {
namespace {

class Tma : public testing::Test, public Site {
 protected:
  void SetUp() override {
    open("cuda");
    if (!IsSkipped() && !HasFailure() && !target().rewrites_descriptors) GTEST_SKIP() << "this needs a Hopper GPU";
  }

  /// One cluster of a kernel in tma_kernels.cuh. `name` is the kernel's, with a suffix that makes it unique.
  static rt::Template kernel(const std::string& function, const std::string& suffix,
                             std::vector<std::string> arguments) {
    return rt::Template(
        {.name = function + suffix,
         .file = "tma_kernels.cuh",
         .gpu_source = cat("#define ", function, ' ', function, suffix, '\n',
                           contents(source_path("tests/device/tma_kernels.cuh"))),
         .arguments = std::move(arguments),
         .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["num_ctas"], 226 << 10}; }});
  }

  /// Returns whether the tile had anything to fill.
  bool round_trip(const rt::Template& moved, const MapRequest& request, Random& random) {
    const Tensor& shape = request.tensor;
    const Dims& tile = request.options.tile;
    const i64 elements = element_count({nullptr, shape.dtype, tile, device()});
    const Array src(executor(), shape.dtype, {span_bytes(shape) / size_of(shape.dtype)}, random.bits());
    Array dst(executor(), shape.dtype, {src.size() + 64}, random.bits());
    Array seen(executor(), DType::u8, {elements * size_of(shape.dtype)});
    Array place(executor(), DType::i32, {16});
    for (int axis = 0; axis < shape.rank(); ++axis) {
      place.set_bits(axis, random.between(0, (shape.shape[axis] - 1) / tile[axis]) * tile[axis]);
      place.set_bits(8 + axis, tile[axis]);
    }
    place.upload();
    TensorMapOptions storing = request.options;
    storing.use = TensorMapUse::store;
    storing.fill_nan = false;
    moved.launch(
        {rt::TensorMap(src.view(shape.shape, shape.strides), request.options),
         rt::TensorMap(dst.view(shape.shape, shape.strides), storing), place.tensor, seen.tensor, shape.rank()},
        seen.launch());

    const Tensor got{seen.download().bytes.data(), shape.dtype, {elements}, Device::cpu()};
    bool filled = false;
    i64 wrong = 0;
    for (i64 flat = 0; flat < elements; ++flat) {
      i64 offset = 0;
      bool inside = true;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        const i64 at = unflatten(flat, tile)[axis] + static_cast<i64>(place.bits(axis));
        inside &= at < shape.shape[axis];
        offset += at * shape.strides[axis];
      }
      filled |= !inside;
      if (inside) dst.set_bits(offset, src.bits(offset));
      const bool right = inside || !request.options.fill_nan ? load_bits(got, flat) == (inside ? src.bits(offset) : 0)
                                                             : std::isnan(load_number(got, flat));
      wrong += right ? 0 : 1;
    }
    const std::vector<u8> expected = dst.bytes;
    const std::string about =
        cat(shape.dtype, shape.shape, shape.strides, " tile ", tile, " swizzle ", request.options.swizzle);
    EXPECT_EQ(wrong, 0) << about;
    EXPECT_TRUE(dst.download().bytes == expected) << about;
    return filled;
  }
};

TEST_F(Tma, LoadsAndStoresTilesOfEveryRankAndSwizzle) {
  Random random(1);
  for (int rank = 1; rank <= 5; ++rank) {
    const std::string axes = std::string("a, b, c, d, e").substr(0, 3 * rank - 2);
    const rt::Template moved = kernel("round_trip", cat(rank),
                                      {cat("src: load t[", axes, ']'), cat("dst: store t[", axes, ']'),
                                       "place: in i32[16]", "seen: out u8[bytes]", "rank: const"});
    int edges = 0;
    for (int round = 0; round < 40; ++round) {
      MapRequest request = random_map_request(rank, random);
      request.options.swizzle = round % 4 == 0 ? 0 : 16 << round % 4;
      if (request.tensor.dtype == DType::i16) request.tensor.dtype = DType::bf16;
      if (derive_map(request.tensor, request.options).tile.shared_bytes() < 100 << 10)
        edges += round_trip(moved, request, random) ? 1 : 0;
    }
    EXPECT_GT(edges, 3);
  }
}

TEST_F(Tma, MulticastsWithinClustersAndReduces) {
  const rt::Template shared =
      kernel("share_and_reduce", "",
             {"sharers: const", "op: const", "src: multicast_load t[m, 64] tile=32,64 swizzle=128 multicast=sharers",
              "dst: reduce t[rows, 64] tile=32,64 swizzle=128"});
  for (const auto [blocks, sharers, op] : {std::array{2, 2, 0}, {4, 4, 1}, {4, 2, 2}}) {
    const Array src(executor(), DType::bf16, {64, 64}, 1);
    Array dst(executor(), DType::bf16, {32 * blocks, 64}, 2);
    Launch launch = dst.launch();
    launch.config.num_ctas = blocks;
    // The two maps must lay a tile out alike: the multicast's boxes are whole rows, so they do.
    shared.launch({sharers, op, src.tensor, dst.tensor}, launch);
    for (i64 at = 0; at < dst.size(); ++at) {
      const double value = src[at / 2048 / sharers * 2048 + at % 2048];
      dst.set(at, op == 0 ? dst[at] + value : op == 1 ? std::min(dst[at], value) : std::max(dst[at], value));
    }
    const std::vector<u8> expected = dst.bytes;
    EXPECT_TRUE(dst.download().bytes == expected) << blocks << " blocks, " << sharers << " sharing";
  }
}

TEST_F(Tma, MovesContiguousBytesThroughARing) {
  const Array src(executor(), DType::i32, {128 * 11}, 1);
  Array dst(executor(), DType::i32, {128 * 11}, 2);
  kernel("through_ring", "", {"src: in i32[n]", "dst: out i32[n]"}).launch({src.tensor, dst.tensor}, dst.launch());
  dst.download();
  for (i64 at = 0; at < dst.size(); ++at) ASSERT_EQ(dst.bits(at), static_cast<u32>(src.bits(at) + 1));
}

TEST_F(Tma, FollowsADescriptorThatIsRewrittenBetweenTiles) {
  const Array src(executor(), DType::i32, {512}, 1);
  const Array workspace(executor(), DType::u8, {128});
  Array seen(executor(), DType::i32, {256}, 2);
  Launch launch = seen.launch();
  launch.config.num_warps = 1;
  kernel("rewrite", "",
         {"pattern: load i32[8, 32] tile=4,16 rewritable", "src: in i32[512]", "workspace: out u8[128]",
          "seen: out i32[256]"})
      .launch({src.view({8, 32}, {32, 1}), src.tensor, workspace.tensor, seen.tensor}, launch);
  seen.download();
  for (i64 at = 0; at < seen.size(); ++at) {
    const i64 t = at / 64, row = at / 16 % 4, col = at % 16;
    ASSERT_EQ(seen.bits(at), row <= t && col < 4 * (t + 1) ? src.bits(64 * t + row * 4 * (t + 2) + col) : 0) << at;
  }
}

TEST_F(Tma, AGraphFollowsChangesToTheTableOfAGroupedTranspose) {
  for (const int tma : {-1, 1}) {
    const Array src(executor(), DType::bf16, {3, 256, 256}, 1);
    const Array workspace(executor(), DType::u8, {256 * 5});
    Array dst(executor(), DType::bf16, {3, 256, 256}, 2);
    Array table(executor(), DType::i64, {3, 6});
    Launch launch = dst.launch();
    launch.config.tma = tma;
    const Graph graph(launch.stream, [&] { rt::grouped_transpose(table, {DType::bf16, workspace}, launch); });
    Random random(3);
    for (int replay = 0; replay < 6; ++replay) {
      for (i64 at = 0; at < 3; ++at) {
        const i64 from = (at + replay) % 3 * 65536, m = 8 * random.between(0, 32), n = 8 * random.between(1, 32);
        const rt::TransposeEntry entry{src.view({}, {}, from).data, dst.view({}, {}, at * 65536).data, m, n, n, 256};
        std::memcpy(&table.bytes[at * sizeof(entry)], &entry, sizeof(entry));
        for (i64 e = 0; e < m * n; ++e) dst.set_bits(at * 65536 + e % n * 256 + e / n, src.bits(from + e));
      }
      table.upload();
      graph.replay();
      const std::vector<u8> expected = dst.bytes;
      ASSERT_TRUE(dst.download().bytes == expected) << "tma " << tma << ", replay " << replay;
    }
  }
}

TEST_F(Tma, OneBlockMayTakeAlignedAndUnalignedMatricesInTurn) {
  const Problem problem =
      parse("grouped_transpose dtype=bf16 count=400 m=128 n=128 workspace=true uneven=true tma=true").closed();
  EXPECT_TRUE(matches(Placement(problem), {.max_sms = 2}));
}

/// Each field is usually fine, and otherwise at or just beyond a limit.
DescriptorFields random_fields(Random& random) {
  const auto pick = [&](u64 usual, std::initializer_list<u64> edges) {
    return random.one_in(25) ? edges.begin()[random.between(0, std::ssize(edges) - 1)] : usual;
  };
  DescriptorFields fields{};
  fields.address = reinterpret_cast<void*>(pick(0x7f0000000000, {0x7f0000000008, 0x7f0000000010, 0x7f0000000001}));
  fields.element = static_cast<DescriptorFields::Element>(random.between(0, 9));
  fields.rank = static_cast<int>(pick(random.between(1, 5), {0}));
  for (int d = 0; d < DescriptorFields::max_rank; ++d) {
    fields.sizes[d] = pick(random.between(1, 5000), {0, 1, u64{1} << 32, (u64{1} << 32) + 1});
    fields.strides[d] = pick(16 * random.between(1, 100000), {0, 8, 24, (u64{1} << 40) - 16, u64{1} << 40});
    fields.box[d] = pick(d == 0 ? 16 / fields.element_bytes() * random.between(1, 9) : random.between(1, 24),
                         {0, 1, 255, 256, 257});
  }
  fields.swizzle_bytes = random.one_in(2) ? 0 : 16 << random.between(1, 3);
  fields.fill_nan = random.one_in(5);
  return fields;
}

TEST_F(Tma, OurChecksAgreeWithTheDrivers) {
  Random random(1);
  rt::device::Descriptor descriptor{};
  int accepted = 0, disagreements = 0;
  constexpr int requests = 50'000;
  for (int round = 0; round < requests && disagreements < 10; ++round) {
    const DescriptorFields fields = random_fields(random);
    const std::string ours = error_of([&] { fields.check(); });
    const bool theirs = cuda().try_encode(fields, &descriptor) == 0;
    accepted += theirs ? 1 : 0;
    if (theirs == (ours == "no error")) continue;
    ++disagreements;
    ADD_FAILURE() << cat(ours, "; rank ", fields.rank, " of ", fields.element_bytes(), " bytes, swizzle ",
                         fields.swizzle_bytes, ", box ", join(fields.box), ", sizes ", join(fields.sizes), ", strides ",
                         join(fields.strides));
  }
  EXPECT_GT(accepted, requests / 10);
  EXPECT_LT(accepted, requests * 9 / 10);
  for (int round = 0; round < 5000; ++round) {
    const MapRequest request = random_map_request(round % 5 + 1, random);
    ASSERT_EQ(cuda().try_encode(derive_map(request.tensor, request.options).fields, &descriptor), 0);
  }
}

}  // namespace
}  // namespace test
