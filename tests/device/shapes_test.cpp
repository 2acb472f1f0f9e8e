// Shapes that break 32-bit offsets, grid limits and alignment checks, and arguments that must be refused.
#include <rt/rtkernels.h>
#include <sys/mman.h>

#include <cstring>

#include "ops/common.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

class Shapes : public OnSite {};

TEST_P(Shapes, MoreThan65536RowsTilesOrBatchesOnEachAxis) {
  for (const std::string_view sizes : {"m=1100000 n=16 block_m=16 block_n=16", "m=16 n=1100000 block_m=16 block_n=16",
                                       "batch=70000 m=2 n=80", "batch=66000 m=16 n=80"}) {
    EXPECT_TRUE(matches(cat("transpose_copy dtype=u8 ", sizes)));
  }
  EXPECT_TRUE(matches("hadamard_quantize dtype=bf16 m=70000 n=32 width=32"));
  EXPECT_TRUE(matches("transpose_quantize dtype=bf16 batch=66000 m=2 n=3"));
}

TEST_P(Shapes, EachTensorMayBeOffsetByItself) {
  for (const std::string_view text :
       {"transpose_add dtype=f16 m=96 n=160", "hadamard dtype=bf16 m=3 n=256 width=128 pre=f32,f16 post=f16,f32",
        "hadamard_quantize dtype=bf16 m=3 n=256 width=128 pre=f32,f16", "transpose_quantize dtype=bf16 m=96 n=160"}) {
    const Problem problem = parse(std::string(text)).closed();
    for (std::size_t at = 0; at < problem.op->operands.size(); ++at) {
      Placement placement(problem);
      placement.offsets[at] = size_of(placement.call.tensors[at].dtype);
      EXPECT_TRUE(matches(placement)) << problem.op->operands[at].name;
    }
  }
}

TEST_P(Shapes, AnFp8MatrixOfMoreThan2To31Elements) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "it takes 5 GB, and all the work is in a kernel";
#endif
  constexpr i64 m = 49152, n = 50304;
  const auto bench = executor().harness();
  auto* const src = static_cast<u8*>(bench->allocate(m * n));
  auto* const dst = static_cast<u8*>(bench->allocate(m * n));
  // A prime period, so that no wrong offset lands on the same bytes.
  Array pattern(executor(), DType::u8, {1'000'003});
  for (i64 at = 0; at < m * n; at += pattern.size())
    bench->copy(src + at, pattern.tensor.data, std::min(pattern.size(), m * n - at));
  rt::transpose_copy({src, DType::e4m3, {m, n}, device()}, {dst, DType::e4m3, {n, m}, device()},
                     {.stream = bench->stream()});
  std::vector<u8> row(m);
  for (i64 j = n - 1; j >= 0; j -= 997) {
    bench->download(row.data(), dst + j * m, m);
    for (i64 i = 0; i < m; ++i) ASSERT_EQ(row[i], pattern.bytes[(i * n + j) % pattern.size()]) << i << ", " << j;
  }
}

TEST_P(Shapes, CopiesOfFiveAxesInAnyOrder) {
  Random random(1);
  for (int round = 0; round < 24; ++round) {
    Placement placement(parse(round % 2 == 0 ? "copy dtype=f16 n=1" : "reduce_into dtype=bf16 n=1 op=max").closed());
    const Dims shape{3, random.between(1, 5), 4, random.between(1, 300), 8 * random.between(1, 5)};
    for (Tensor& tensor : std::span(placement.call.tensors).first(2)) {
      tensor.shape = shape;
      tensor.strides = rt::contiguous_strides({shape[0], shape[1] + 1, shape[2] + 1, shape[3] + 1, shape[4] + 8});
    }
    Dims& from = placement.call.tensors[0].strides;
    if (round % 3 == 0) std::swap(from[random.between(0, 4)], from[random.between(0, 4)]);
    if (round % 5 == 0) from[random.between(0, 3)] = 0;
    placement.call.options.config.tma = round % 4 < 2 ? 1 : -1;
    EXPECT_TRUE(matches(placement));
  }
}

RUN_ON(Shapes, real_sites);

class OddSides : public OnSite {};

/// The rows of q_t begin at every distance from a sector, and end just before, on and after the edge of a tile.
TEST_P(OddSides, TransposeQuantizeTakesAnyTokenCount) {
  std::vector<std::string> problems;
  for (const int m : {31, 33, 100, 127, 129, 225, 255, 260, 385}) {
    problems.push_back(cat("transpose_quantize dtype=bf16 n=144 m=", m));
    problems.push_back(cat("transpose_quantize dtype=f32 batch=2 n=128 q=false per_matrix=true m=", m));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// So do the rows of src and q. Where rows have gaps between them, what lies there must not reach amax.
TEST_P(OddSides, TransposeQuantizeTakesAnyRowLength) {
  std::vector<std::string> problems;
  for (const int n : {33, 127, 129, 143, 260}) {
    problems.push_back(cat("transpose_quantize dtype=bf16 m=131 n=", n));
    problems.push_back(cat("transpose_quantize dtype=f16 m=160 q_t=false layout=unaligned n=", n));
    problems.push_back(cat("transpose_quantize dtype=f32 batch=2 m=129 q=false per_matrix=true n=", n));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});

  for (const i64 n : {43, 131}) {
    const i64 m = n - 3, stride = n + 8;
    Array src(executor(), DType::bf16, {m, stride}), q(executor(), DType::e4m3, {m, n}),
        amax(executor(), DType::f32, {1});
    for (i64 at = 0; at < src.size(); ++at) src.set(at, at % stride < n ? 2 : 100);
    amax.set(0, 0);
    src.upload();
    amax.upload();
    engine().run({parse("transpose_quantize dtype=bf16"), {src.view({m, n}, {stride, 1}), q, {}, {}, amax}},
                 amax.launch());
    EXPECT_EQ(amax.download()[0], 2) << n;
  }
}

/// The three tensors have gaps and offsets of their own, so q's rows may join where the source's do not, or the
/// reverse.
TEST_P(OddSides, TransposeQuantizeTakesThinMatrices) {
  Random random(3);
  for (int round = 0; round < 120; ++round) {
    const i64 shorter = random.between(1, round % 5 == 0 ? 127 : 20);
    const i64 longer = random.between(1, random.one_in(2) ? 40 : 20'000 / shorter);
    const bool is_tall = random.one_in(2);
    const char* const options[] = {"dtype=bf16", "dtype=f32", "dtype=bf16 per_matrix=true", "dtype=f32 q=false"};
    Placement placement(
        parse(cat("transpose_quantize ", options[round % 4], " batch=", random.between(1, 20'000 / (longer * shorter)),
                  " m=", is_tall ? longer : shorter, " n=", is_tall ? shorter : longer))
            .closed());
    for (int at = 0; at < 3; ++at) {
      Tensor& tensor = placement.call.tensors[at];
      if (!tensor.given()) continue;
      const auto gap = [&] { return random.one_in(3) ? random.between(1, 20) : 0; };
      tensor.strides[tensor.rank() - 2] += gap();
      if (tensor.rank() == 3) tensor.strides[0] = tensor.shape[1] * tensor.strides[1] + gap();
      placement.offsets[at] = gap() * size_of(tensor.dtype);
    }
    EXPECT_TRUE(matches(placement, {.max_sms = round % 3}));
  }
}

/// From the shortest rows that go as Vectors, to those that a warp does not finish in one step.
TEST_P(OddSides, CopiesOfUnalignedRows) {
  std::vector<std::string> problems;
  for (const std::string_view op : {"copy dtype=u8", "copy dtype=i64", "reduce_into dtype=f16 op=add"}) {
    for (const int n : {8, 32, 64, 65, 79, 257, 1001, 4099}) {
      problems.push_back(cat(op, " layout=unaligned n=", n));
      problems.push_back(cat(op, " layout=unaligned m=17 n=", n));
    }
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 1});
}

/// Tiles of part of a matrix and of several whole ones, whose runs are shorter than a Vector or end inside one.
TEST_P(OddSides, ThinMatricesAndBatchesOfSmallOnes) {
  std::vector<std::string> problems;
  for (const std::string_view op :
       {"transpose_copy dtype=u8", "transpose_copy dtype=f32", "transpose_add dtype=bf16", "transpose_add dtype=f64"}) {
    for (const std::string_view sizes : {"m=1 n=1", "m=1 n=5003", "m=5003 n=1", "m=3 n=4099", "batch=3 m=2050 n=3",
                                         "batch=1001 m=2 n=3", "batch=131 m=8 n=8", "batch=77 m=7 n=5"}) {
      problems.push_back(cat(op, ' ', sizes));
      problems.push_back(cat(op, ' ', sizes, " layout=unaligned"));
    }
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// Gaps part the runs on either side, or on both, and are left as they were.
TEST_P(OddSides, ThinMatricesWithGapsBetweenRowsOrMatrices) {
  Random random(2);
  for (int round = 0; round < 120; ++round) {
    const i64 size = i64{1} << round % 4;
    const i64 shorter = random.between(1, 31 / size), longer = random.between(1, random.one_in(2) ? 64 / size : 1500);
    const bool is_tall = random.one_in(2);
    Placement placement(parse(cat("transpose_copy dtype=", bytes_type(static_cast<int>(size)),
                                  " batch=", random.between(2, 3000 / longer), " m=", is_tall ? longer : shorter,
                                  " n=", is_tall ? shorter : longer))
                            .closed());
    for (int at = 0; at < 2; ++at) {
      Tensor& tensor = placement.call.tensors[at];
      const auto gap = [&] { return random.one_in(2) ? 0 : random.between(1, 20); };
      tensor.strides[1] += gap();
      tensor.strides[0] = tensor.shape[1] * tensor.strides[1] + gap();
      placement.offsets[at] = gap() * size;
    }
    EXPECT_TRUE(matches(placement, {.max_sms = round % 3}));
  }
}

/// Only beyond two million elements do these leave the square tiles, and then their own tiles have the full area.
TEST_P(OddSides, MatricesThatWouldHalfFillASquareTile) {
  expect_all_match({"transpose_copy dtype=bf16 m=65537 n=33", "transpose_copy dtype=bf16 batch=450 m=49 n=96",
                    "transpose_copy dtype=u8 batch=133 m=127 n=125 block_m=16 block_n=16",
                    "transpose_copy dtype=u8 m=24 n=180001 block_m=256 block_n=256",
                    "transpose_copy dtype=u8 m=24 n=180001 block_m=8 block_n=4096"});
}

TEST_P(OddSides, GroupedTransposeTakesAnySides) {
  std::vector<std::string> problems;
  for (const std::string_view dtype : {"u8", "bf16", "f64"}) {
    for (const std::string_view sides : {"m=1 n=1", "m=3 n=300", "m=300 n=3", "m=127 n=129", "m=257 n=255"})
      problems.push_back(cat("grouped_transpose count=3 dtype=", dtype, ' ', sides));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// With one warp, a block reads 32 or 64 entries at a time, so these tables have several crews, and several rounds.
TEST_P(OddSides, GroupedTransposeSharesOutALongTable) {
  expect_all_match({"grouped_transpose dtype=bf16 count=65 m=40 n=24 uneven=true block_m=32 block_n=32 num_warps=1",
                    "grouped_transpose dtype=bf16 count=1501 m=9 n=35 uneven=true block_m=32 block_n=32 num_warps=1"});
}

TEST_P(OddSides, GroupedTransposeTakesRowsThatGoBackwards) {
  constexpr i64 m = 301, n = 131;
  const Array src(executor(), DType::bf16, {m, n});
  Array dst(executor(), DType::bf16, {n, m}, 2), table(executor(), DType::i64, {1, 6});
  const rt::TransposeEntry entry{
      src.view({n}, {1}, (m - 1) * n).data, dst.view({m}, {1}, (n - 1) * m).data, m, n, -n, -m};
  std::memcpy(table.bytes.data(), &entry, sizeof(entry));
  table.upload();
  engine().run({parse("grouped_transpose dtype=bf16"), {table}}, dst.launch());
  dst.download();
  for (i64 at = 0; at < m * n; ++at) ASSERT_EQ(dst.bits(m * n - 1 - at), src.bits(at % m * n + at / m)) << at;
}

/// Seventeen rows of an odd length begin at every distance from a Vector. They end just before or after the end of a
/// warp's columns, or are shorter than a Vector.
TEST_P(OddSides, RowsThatAreNoWholeVectors) {
  std::vector<std::string> problems;
  for (const int n : {1, 7, 511, 1023, 1025, 2049, 2884}) {
    for (const std::string_view op :
         {"quantize dtype=bf16 block_m=4", "quantize dtype=f32 out=i8 group=128 block_m=2", "quantize dtype=bf16",
          "quantize dtype=f16 group=2048", "rms_norm dtype=bf16 out=f32 residual=true",
          "rms_norm_quantize dtype=f16 weight=f32 normed=true group=32", "act_and_mul dtype=f32 activation=swiglu_oai",
          "act_and_mul_quantize dtype=bf16"}) {
      problems.push_back(cat(op, " m=17 n=", n));
    }
  }
  for (const std::string_view op : {"quantize format=mxfp4", "hadamard_quantize width=32 format=nvfp4",
                                    "hadamard width=128", "rms_norm_quantize width=512 residual=true"}) {
    problems.push_back(cat(op, " dtype=bf16 m=17 n=1536 layout=unaligned"));
  }
  expect_all_match(problems);
  expect_all_match(problems, {.max_sms = 2});
}

/// The Vectors of `out` begin anywhere in a word of codes, at an odd code too, and anywhere in a group.
TEST_P(OddSides, DequantizeTakesAnyRowLength) {
  std::vector<std::string> problems;
  for (const int n : {2, 30, 34, 514, 1030}) {
    for (const std::string_view types : {"dtype=bf16", "dtype=bf16 group=32", "dtype=f32 q=i8 group=128",
                                         "dtype=f16 format=int4 group=32", "dtype=f32 format=int4"}) {
      problems.push_back(cat("dequantize m=17 ", types, " n=", n));
      problems.push_back(cat("dequantize m=17 layout=unaligned ", types, " n=", n));
    }
  }
  problems.emplace_back("dequantize dtype=bf16 m=17 n=1001 group=32");
  problems.emplace_back("dequantize dtype=bf16 m=17 n=1040 format=nvfp4 layout=unaligned");
  expect_all_match(problems);
}

RUN_ON(OddSides, all_sites);

TEST(CpuKernels, AreRightForEveryWidthOfVectorUnit) {
  Site site;
  site.open("cpu");
  for (const int bytes : {16, 32, 64}) {
    for (const char* text :
         {"transpose_copy dtype=u8 m=601 n=203", "transpose_add dtype=bf16 m=301 n=203",
          "hadamard dtype=bf16 m=3 n=1024 width=512 pre=f32 post=f16", "hadamard dtype=f16 out=f32 m=3 n=1000 width=8",
          "hadamard dtype=f32 m=3 n=1008 width=16", "hadamard_quantize dtype=bf16 m=3 n=1056 width=32 group=32",
          "rms_norm dtype=bf16 m=3 n=9001 residual=true weight=f32",
          "rms_norm_quantize dtype=f16 out=e5m2fnuz m=3 n=1076 normed=true width=4",
          "act_and_mul dtype=f32 m=3 n=601 interleaved=true activation=gelu_tanh",
          "act_and_mul_quantize dtype=bf16 m=3 n=1100 interleaved=true activation=swiglu_oai clamp=1 group=128"}) {
      const Problem problem = parse(text).closed();
      const Variant variant = problem.op->classify(problem, site.target());
      Instance instance = instantiate({problem.op, variant, {}}, site.target());
      instance.source.insert(0, cat("#define RT_SIMD_BYTES ", bytes, '\n'));
      const std::string& code = site.engine().binary(instance, site.target(), site.executor().compiler());
      const Kernel kernel{variant, instance.config, instance.block, site.executor().load(code, instance)};
      Trial trial(site.executor(), Placement(problem), bytes, Fill::ordinary);
      site.engine().launch(trial.call(), kernel, site.executor(), {});
      EXPECT_EQ(trial.mismatch().value_or(""), "") << text << " with " << bytes;
    }
  }
}

TEST(CpuKernels, OutputsThatBypassTheCacheAreRightAtAnyAlignment) {
  Site site;
  site.open("cpu");
  // A row is an odd number of half registers, so every other one is aligned.
  EXPECT_TRUE(site.matches("hadamard dtype=bf16 out=f32 m=2100 n=1004 width=4"));
  EXPECT_TRUE(site.matches("quantize dtype=bf16 m=8400 n=1008"));
}

TEST(CpuKernels, GroupsMayOutgrowAChunkOrTheBuffer) {
  Site site;
  site.open("cpu");
  EXPECT_TRUE(site.matches("quantize dtype=bf16 m=2 n=5001 group=2048"));
  EXPECT_TRUE(site.matches("rms_norm_quantize dtype=bf16 m=2 n=70001 residual=true normed=true group=65536"));
}

TEST(CpuKernels, ReadNothingOutsideTheirInputs) {
  const i64 page = sysconf(_SC_PAGESIZE), bytes = 16 * page;
  auto* const fenced = static_cast<u8*>(mmap(nullptr, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(fenced + page, bytes, PROT_READ), 0);
  std::vector<u8> out(bytes, 1);
  std::vector<float> scales(301);
  for (const auto& [m, n] : {std::pair<i64, i64>{1, 1}, {37, 67}, {301, 3}}) {
    for (const u8* start : {fenced + page, fenced + page + bytes - 2 * m * n}) {
      const Tensor x{start, DType::bf16, {m, n}, Device::cpu()};
      rt::transpose_copy(x, {out.data(), DType::bf16, {n, m}, Device::cpu()});
      rt::quantize(x, {out.data(), DType::e4m3, {m, n}, Device::cpu()},
                   {scales.data(), DType::f32, {m}, Device::cpu()});
      EXPECT_EQ(std::count(out.begin(), out.begin() + 2 * m * n, 0), 2 * m * n);
    }
  }
  for (const i64 n : {67, 128}) {
    // Each ends at the fence.
    const auto row = [&](i64 stride) {
      return Tensor{fenced + page + bytes - 2 * ((n - 1) * stride + 1), DType::bf16, {n}, {stride}, Device::cpu()};
    };
    const Tensor result{out.data(), DType::bf16, {n}, Device::cpu()};
    rt::rms_norm(row(1), row(1), result);
    rt::act_and_mul(row(1), row(2), result);
    EXPECT_EQ(std::count(out.begin(), out.begin() + 2 * n, 0), 2 * n);
  }
  munmap(fenced, bytes + 2 * page);
}

class BadArguments : public testing::Test {
 protected:
  Tensor at(i64 byte, DType dtype, const Dims& shape, const Dims& strides = {}) {
    return {memory_.data() + byte, dtype, shape, strides.size() > 0 ? strides : rt::contiguous_strides(shape),
            Device::cpu()};
  }

  testing::AssertionResult refused(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
    if (const auto kind = fails_with(call, {"invalid_argument"}); !kind) return kind;
    if (std::ranges::count(memory_, 7) != std::ssize(memory_))
      return testing::AssertionFailure() << "something was written";
    return fails_with(call, words);
  }

  std::vector<u8> memory_ = std::vector<u8>(16384, 7);
  const Tensor x_ = at(0, DType::bf16, {4, 128});
  const Tensor turned_ = at(2048, DType::bf16, {128, 4});
  const Tensor out_ = at(2048, DType::bf16, {4, 128});
  const Tensor q_ = at(4096, DType::e4m3, {4, 128});
  const Tensor scales_ = at(8192, DType::f32, {4});
};

TEST_F(BadArguments, OfTheTransposes) {
  const auto copy = [&](const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
    return [=] { rt::transpose_copy(src, dst, launch); };
  };
  Tensor elsewhere = turned_;
  elsewhere.device = Device::cuda();
  EXPECT_TRUE(refused(copy(x_, out_), {"transpose_copy: dst has shape [4, 128]", "should be [128, 4]"}));
  EXPECT_TRUE(refused(copy(x_, at(2048, DType::f16, {128, 4})), {"dst is f16", "bf16"}));
  EXPECT_TRUE(refused(copy(at(0, DType::u8, {4}), turned_), {"src has shape [4]", "[m, n]"}));
  EXPECT_TRUE(refused(copy({nullptr, DType::bf16, {4, 128}, Device::cpu()}, turned_), {"src is a null pointer"}));
  EXPECT_TRUE(refused(copy(x_, at(2049, DType::bf16, {128, 4})), {"dst is misaligned"}));
  EXPECT_TRUE(refused(copy(x_, at(1022, DType::bf16, {128, 4})), {"dst overlaps src"}));
  EXPECT_TRUE(refused(copy(x_, at(2048, DType::bf16, {128, 4}, {3, 1})), {"dst overlaps itself"}));
  EXPECT_TRUE(refused(copy(x_, at(4096, DType::bf16, {128, 4}, {-4, 1})), {"cannot be negative"}));
  EXPECT_TRUE(refused(copy(at(0, DType::bf16, {-4, 128}), turned_), {"sizes cannot be negative"}));
  EXPECT_TRUE(refused(copy(at(0, DType::bf16, {i64{1} << 40, i64{1} << 40}), turned_), {"overflow"}));
  EXPECT_TRUE(refused(copy(x_, elsewhere), {"dst is on cuda:0", "src is on cpu"}));
  EXPECT_TRUE(refused(copy(x_, {static_cast<const void*>(turned_.data), DType::bf16, {128, 4}, Device::cpu()}),
                      {"const pointer"}));
  EXPECT_TRUE(refused(copy(x_, {}), {"dst is missing"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.block_m = 48}}), {"block_m is 48", "power of two"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.num_warps = 64}}), {"num_warps is 64"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.config = {.block_m = 1024, .block_n = 1024}}), {"shared memory"}));
  EXPECT_TRUE(refused(copy(x_, turned_, {.max_sms = -1}), {"max_sms is -1"}));
  EXPECT_TRUE(refused([&] { rt::transpose_add(q_, at(0, DType::e4m3, {128, 4})); },
                      {"transpose_add", "e4m3", "f16, bf16, f32, f64"}));
  EXPECT_TRUE(refused([&] { rt::transpose_quantize(x_, {}, {}); }, {"both left out"}));
  EXPECT_TRUE(refused([&] { rt::transpose_quantize(x_, q_, {}, {.inv_scale = scales_}); }, {"inv_scale", "one f32"}));
  EXPECT_TRUE(refused([&] { rt::grouped_transpose(at(0, DType::i64, {2, 5}), {DType::bf16}); }, {"[count, 6]"}));
  EXPECT_TRUE(refused([&] { rt::grouped_transpose(at(0, DType::i64, {2, 6}), {}); }, {"dtype"}));
  EXPECT_TRUE(refused([&] { rt::copy(x_, turned_); }, {"copy: dst is bf16 of shape [128, 4]"}));
  EXPECT_TRUE(refused([&] { rt::reduce_into(x_, out_, rt::ReduceOp{3}); }, {"add, min or max"}));
}

TEST_F(BadArguments, OfTheRotations) {
  const auto rotate = [&](const rt::HadamardOptions& options) {
    return [=, this] { rt::hadamard(x_, out_, options); };
  };
  Tensor elsewhere = at(8192, DType::f32, {128});
  elsewhere.device = Device::hip(1);
  EXPECT_TRUE(refused(rotate({.width = 256}), {"hadamard: width is 256", "does not divide n=128"}));
  EXPECT_TRUE(refused(rotate({.width = 6}), {"width is 6", "nearest width with a default is 4"}));
  EXPECT_TRUE(refused(rotate({}), {"width is 0"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .pre = {at(8192, DType::f32, {32})}}), {"pre[0] has shape [32]", "[128]"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .post = {at(8192, DType::i32, {128})}}), {"post[0] is i32"}));
  EXPECT_TRUE(refused(rotate({.width = 64, .post = {elsewhere}}), {"post[0] is on hip:1"}));
  EXPECT_TRUE(
      refused([&] { rt::hadamard(x_, at(2, DType::bf16, {4, 128}), {.width = 2}); }, {"exactly the same view"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, out_, scales_); }, {"q is bf16", "e4m3"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.group = 32}); }, {"scales has shape [4]", "[4, 4]"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.group = 16}); }, {"group is 16"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, scales_, {.amax_floor = -1}); }, {"amax_floor is -1"}));
  EXPECT_TRUE(refused([&] { rt::quantize(x_, q_, at(8192, DType::f16, {4})); }, {"scales is f16"}));
}

TEST_F(BadArguments, StructsOfOtherVersionsAreReadAsFarAsTheyGo) {
  struct Later {
    rt_launch launch;
    i64 added;
  } later{{sizeof(Later)}, 1};
  const rt::detail::CTensor src(x_), dst(turned_);
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_INVALID_ARGUMENT);
  EXPECT_NE(std::string(rt_last_error()).find("does not have"), std::string::npos);
  later.added = 0;
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_OK);
  later.launch = {.struct_size = offsetof(rt_launch, config),
                  .config = reinterpret_cast<const rt_config*>(&later.added + 9)};
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_OK);
  later.launch.struct_size = 0;
  EXPECT_EQ(rt_transpose_copy(src, dst, &later.launch), RT_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace test
