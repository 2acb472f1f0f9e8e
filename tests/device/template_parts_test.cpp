// What a real kernel needs of a template: arithmetic and reductions that work everywhere, rows with a stride, and a
// tuner that allows for rounding and makes up valid indices.
#include <rt/rtkernels.h>

#include <cmath>
#include <set>

#include "api/process.h"
#include "ops/user/op.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

/// The emulator has no static shared memory. With the slots in the dynamic, its race detector watches them.
constexpr std::string_view emulated_slots = R"(namespace rt::builtin::platform {
RT_FN void* warp_slot(u32 warp, bool write) { return shared_address(8 * warp, 8, write); } })";
constexpr int emulated_slot_bytes = 8 * 32;

/// In `body`, `block` is the block or the task, and `thread` is one of its `threads`.
std::string source_of(std::string_view name, std::string_view body, bool on_gpu) {
  return cat("\n#include \"common/math.h\"\n#include \"common/reduce.h\"\n",
             "namespace rt::device { template <typename Spec> RT_FN void ", name, "(const typename Spec::Params& p",
             on_gpu ? ") { const i64 block = block_index(), thread = thread_index(), threads = Spec::threads;"
                    : ", i64 block) { const i64 thread = 0, threads = 1;",
             body, "} }");
}

/// Reductions of every type follow one another, so that a missing barrier between two of them is a race.
constexpr std::string_view reductions = R"(
  const f32 x = p.x[block * p.n + thread];
  const i64 whole = static_cast<i64>(x * 0x1p40F);
  const f64 results[] = {block_sum(x), block_max(x), block_sum(f64{x}), block_max(f64{x}), f64(block_sum(whole)),
                         f64(block_max(whole)), f64(block_sum(i32(whole >> 24))), f64(block_max(u32(thread)))};
  for (int i = 0; i < 8; ++i) p.y[(block * p.n + thread) * 8 + i] = results[i];)";
constexpr std::string_view reductions_arguments = "x: in f32[m, n]\ny: out f64[m, n, 8]";

constexpr std::string_view arithmetic = R"(
  for (i64 i = thread; i < p.n; i += threads) {
    const f32 x = widen(p.x[i]);
    p.y[3 * i] = x, p.y[3 * i + 1] = square_root(x), p.y[3 * i + 2] = exp(x);
  })";
constexpr std::string_view arithmetic_arguments = "x: in dtype[m, n]\ny: out f32[n, 3]";

class TemplateParts : public OnSite {
 protected:
  /// It has a block for each step of its first size.
  const Op& define(std::string_view body, std::string_view arguments, std::vector<Config> space = {}) {
    const auto geometry = [](void*, const rt_choice* choice, rt_geometry* made) -> const char* {
      return *made = {rt::Choice(*choice)["m"], emulated_slot_bytes}, nullptr;
    };
    const std::string name = "part";
    return *ops_.emplace_back(
        make_user_op({.name = name,
                      .gpu_source = cat(is_emulated() ? emulated_slots : "", source_of(name, body, true)),
                      .cpu_source = source_of(name, body, false),
                      .arguments = std::string(arguments),
                      .space = std::move(space),
                      .geometry = geometry}));
  }

  void run(const Op& op, const Tensor& x, const Tensor& y, Array& written, Config config = {}) {
    engine().run({{.op = &op, .config = config}, {x, y}}, written.launch());
    written.download();
  }

 private:
  std::vector<std::unique_ptr<UserOp>> ops_;
};

TEST_P(TemplateParts, EveryThreadGetsTheBlocksSumAndMaximum) {
  const Op& op = define(reductions, reductions_arguments);
  for (const int warps : {1, 4, std::min(max_block_threads / target().wave_size, 32)}) {
    const i64 n = target().is_gpu() ? warps * target().wave_size : 1;
    Array x(executor(), DType::f32, {3, n}), y(executor(), DType::f64, {3, n, 8});
    for (i64 at = 0; at < n; ++at)
      x.set(n + at, -std::abs(x[n + at]));  // A maximum that started from 0 would be wrong.
    x.upload();
    run(op, x, y, y, {.num_warps = warps});
    for (i64 row = 0; row < 3; ++row) {
      double sum = 0, top = -2, coarse_sum = 0;
      for (i64 at = row * n; at < (row + 1) * n; ++at)
        sum += x[at], top = std::max(top, x[at]), coarse_sum += std::floor(x[at] * 0x1p16);
      // The numbers are from 1/8 to 2 and have 24 bits, so only the sum in f32 is rounded.
      const double first = y[row * n * 8];
      EXPECT_NEAR(first, sum, 1e-4);
      const double expected[] = {first,        top,          sum,        top,
                                 sum * 0x1p40, top * 0x1p40, coarse_sum, static_cast<double>(n - 1)};
      for (i64 at = 0; at < n * 8; ++at)
        ASSERT_EQ(y[row * n * 8 + at], expected[at % 8]) << warps << " warps, at " << at;
    }
  }
}

TEST_P(TemplateParts, ANanInAnyThreadIsTheBlocksMaximum) {
  const Op& op = define("p.y[block * p.n + thread] = block_max(p.x[block * p.n + thread]);",
                        "x: in f32[m, n]\ny: out f32[m, n]", {{.num_warps = 2}});
  const i64 n = target().is_gpu() ? 2 * target().wave_size : 1;
  Array x(executor(), DType::f32, {3, n}), y(executor(), DType::f32, {3, n});
  for (const i64 at : {i64{0}, n + n / 3, 3 * n - 1}) x.set(at, std::nan(""));
  x.upload();
  run(op, x, y, y);
  for (i64 at = 0; at < y.size(); ++at) ASSERT_TRUE(std::isnan(y[at])) << at;
}

TEST_P(TemplateParts, EveryFp8CodeWidensAndHasItsSquareRootAndExp) {
  const Op& op = define(arithmetic, arithmetic_arguments);
  for (const DType dtype : {DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz}) {
    Array x(executor(), dtype, {1, 256}), y(executor(), DType::f32, {256, 3});
    for (i64 code = 0; code < 256; ++code) x.set_bits(code, code);
    x.upload();
    run(op, x, y, y);
    for (i64 code = 0; code < 256; ++code) {
      const float expected[] = {static_cast<float>(x[code]), std::sqrt(static_cast<float>(x[code])),
                                static_cast<float>(std::exp(x[code]))};
      for (int part = 0; part < 3; ++part) {
        const auto got = static_cast<float>(y[3 * code + part]), wanted = expected[part];
        const bool is_within_an_ulp = part == 2 && std::nextafter(got, wanted) == wanted;
        ASSERT_TRUE(got == wanted || is_within_an_ulp || (std::isnan(got) && std::isnan(wanted)))
            << cat(dtype, " code ", code, ", part ", part, ": ", got, " for ", wanted);
      }
    }
  }
}

TEST_P(TemplateParts, StridedTensorsBringTheirStrides) {
  const Op& op = define(R"(for (i64 h = 0; h < p.heads; ++h) for (i64 i = thread; i < p.n; i += threads)
      p.y[block * p.y_strides[0] + h * p.y_strides[1] + i * p.y_strides[2]] =
          p.x[block * p.x_strides[0] + h * p.x_strides[1] + i];)",
                        "x: in f32[m, heads, n] strided\ny: out f32[m, heads, n] strided");
  const Array x(executor(), DType::f32, {200}, 1), before(executor(), DType::f32, {200}, 2);
  Array y(executor(), DType::f32, {200}, 2);
  run(op, x.view({3, 2, 5}, {31, 0, 1}, 1), y.view({3, 2, 5}, {7, 50, 1}), y);
  for (i64 at = 0; at < y.size(); ++at) {
    const i64 head = at / 50, row = at % 50 / 7, column = at % 50 % 7;
    ASSERT_EQ(y[at], head < 2 && row < 3 && column < 5 ? x[1 + 31 * row + column] : before[at]) << at;
  }
  EXPECT_TRUE(fails_with([&] { run(op, x.view({3, 2, 5}, {31, 10, 2}), y.view({3, 2, 5}, {10, 5, 1}), y); },
                         {"x has strides [31, 10, 2]", "last stride should be 1"}));
  EXPECT_TRUE(fails_with([&] { run(op, x.view({3, 2, 5}, {10, 5, 1}), y.view({3, 2, 5}, {4, 50, 1}), y); },
                         {"y overlaps itself"}));
}

TEST_P(TemplateParts, ATrialsIndicesAreValidAndDoNotRepeat) {
  const Op& op =
      define("",
             "declared: in i64[k] below=rows\nundeclared: in i32[k]\noffsets: inout i32[m] below=rows sorted\n"
             "narrow: in i8[k] below=rows\ndata: in i8[k]\ntable: in f32[rows, m]\ntotal: out f32[1]");
  Trial trial(executor(), Placement(parse_problem("user.part k=900 m=10 rows=901", {{&op}}).closed()), 1,
              Fill::ordinary);
  const auto values_of = [&]<typename T>(int operand, T /*type*/) {
    std::vector<T> values(trial.call().tensors[operand].shape[0]);
    trial.harness().download(values.data(), trial.call().tensors[operand].data, values.size() * sizeof(T));
    return std::vector<i64>(values.begin(), values.end());
  };
  const auto distinct = [](const std::vector<i64>& values) { return std::set(values.begin(), values.end()); };
  const std::set<i64> declared = distinct(values_of(0, i64{}));
  EXPECT_TRUE(declared.size() == 900 && *declared.begin() == 0 && *declared.rbegin() <= 900);
  EXPECT_EQ(distinct(values_of(1, int{})), (std::set<i64>{1, 2, 3, 4, 5, 6, 7, 8, 9})) << "below the shortest size, m";
  EXPECT_EQ(values_of(2, int{}), (std::vector<i64>{0, 100, 200, 300, 400, 500, 600, 700, 800, 900}));
  const std::set<i64> narrow = distinct(values_of(3, std::int8_t{}));
  EXPECT_TRUE(narrow.size() == 128 && *narrow.begin() == 0);
  EXPECT_LT(*distinct(values_of(4, std::int8_t{})).begin(), -100);
}

RUN_ON(TemplateParts, all_sites);

/// With no GPU, the GPU compilers still show that they take these parts.
class TemplatePartsFor : public testing::TestWithParam<std::string> {};

TEST_P(TemplatePartsFor, Compile) {
  const auto assembly_of = [&](std::string_view body, std::string_view arguments, std::string_view fields) {
    std::ignore = rt::Template({.name = "part",
                                .gpu_source = source_of("part", body, true),
                                .arguments = {std::string(arguments)},
                                .geometry = [](const rt::Choice&) { return rt::Geometry{1}; },
                                .replace = true});
    return rt::report::explain(rt::Problem::parse(cat("user.part m=1 n=128", fields)), GetParam());
  };
  const bool is_nvidia = GetParam().starts_with("sm_");
  const std::string about = assembly_of(reductions, reductions_arguments, "");
  if (about.find("compiler_missing") != std::string::npos) {
    NEED(is_nvidia ? "nvrtc" : "hiprtc", fail(ErrorKind::unavailable, about));
  }
  EXPECT_NE(about.find(is_nvidia ? "st.shared" : "s_barrier"), std::string::npos);
  EXPECT_NE(assembly_of(arithmetic, arithmetic_arguments, " dtype=e4m3").find("sqrt"), std::string::npos);
}

RUN_ON(TemplatePartsFor, (std::vector<std::string>{"sm_80", "sm_90a", "gfx942", "gfx1100"}));

class TemplateTuning : public testing::Test {
 protected:
  /// One task runs `body`, with block_n at 1, 2 and 3.
  static rt::TuneResult tune(std::string_view body, std::vector<std::string> arguments, std::string_view sizes) {
    std::ignore = rt::Template({.name = "tuned",
                                .cpu_source = source_of("tuned", body, false),
                                .arguments = std::move(arguments),
                                .space = {{.block_n = 1}, {.block_n = 2}, {.block_n = 3}},
                                .geometry = [](const rt::Choice&) { return rt::Geometry{1}; },
                                .replace = true});
    return rt::autotune(rt::Problem::parse(cat("user.tuned ", sizes)), Device::cpu(), {.seconds = 60});
  }

 private:
  TemporaryFolder folder_;
  ScopedSettings settings_{[this](Settings& edit) { edit.tuning_file = folder_ / "tuning.json"; }};
  Warnings warnings_;
};

TEST_F(TemplateTuning, AcceptsAConfigWithinItsOutputsTolerance) {
  const struct {
    std::string_view output, body;
    int accepted;
  } cases[] = {{"f32[n]", "p.y[0] = -100 - Spec::block_n;", 1},
               {"f32[n] rtol=0.015", "p.y[0] = -100 - Spec::block_n;", 2},
               {"f32[n] atol=0.6 rtol=0.015", "p.y[0] = -100 - Spec::block_n;", 3},
               {"i8[n] atol=1", "p.y[0] = Spec::block_n - 2;", 2},
               {"f32[n] rtol=1", "p.y[0] = Spec::block_n == 1 ? __builtin_inff() : 1;", 1},
               {"f32[n] atol=1", "p.y[0] = Spec::block_n == 3 ? __builtin_nanf(\"\") : 1;", 2},
               // The bytes on either side of an output stay exact.
               {"u8[n] atol=255", "if (Spec::block_n > 1) ++p.y[Spec::block_n == 2 ? -1 : p.n];", 1}};
  for (const auto& [output, body, accepted] : cases) {
    const rt::TuneResult result = tune(body, {cat("y: out ", output)}, "n=5");
    EXPECT_EQ(result.tried, accepted) << output << ": " << result.skip_reasons;
    EXPECT_EQ(result.skipped, 3 - accepted) << output;
  }
}

TEST_F(TemplateTuning, GivesAGatherValidIndicesInEveryBufferThatItTimes) {
  constexpr std::string_view gather = R"(for (i64 i = 0; i < p.k; ++i) {
      if (p.rows[i] < 0 || p.rows[i] >= p.m) __builtin_trap();
      p.y[i] = p.table[p.rows[i]];
    })";
  for (const std::string_view bound : {"", " below=m"}) {
    EXPECT_EQ(tune(gather, {cat("rows: in i64[k]", bound), "table: in f32[m]", "y: out f32[k]"}, "k=3000 m=700").tried,
              3);
  }
}

TEST(TemplateOptions, ThatMakeNoSenseAreRefused) {
  for (const auto& [arguments, cause] : {std::pair{"x: in f32[n] strided", "at least two axes"},
                                         {"x: load f32[m, n] strided", "without being declared"},
                                         {"x: in f32[m, n] strided=0", "takes no value"},
                                         {"x: in f32[m, n] stride", "did you mean 'strided'"},
                                         {"x: in f32[m, n] strided\nx_strides: i64", "already the name"},
                                         {"x_strides: i64\nx: in f32[m, n] strided", "already the name"},
                                         {"x: in f32[n] swizzle=32", "only a tensor map"},
                                         {"x: in f32[n] rtol=0.1", "only an output"},
                                         {"x: out f32[n] rtol=-1", "not negative"},
                                         {"x: out f32[n] atol=inf", "finite"},
                                         {"x: out i32[n] below=4", "only one that is read"},
                                         {"x: in f32[n] below=4", "tensor of integers"},
                                         {"x: in i32[n] below=m", "x has below='m'"},
                                         {"x: in i32[n] below=0", "positive number"},
                                         {"x: in i32[n] below=block_n", "field of the config"}}) {
    EXPECT_TRUE(fails_with([&] { UserSignature{arguments}; }, {"invalid_argument", cause})) << arguments;
  }
}

TEST(TemplateName, IsTakenOnlyOnRequestAndTheEarlierHandleKeepsItsSource) {
  const auto writing = [](int value, std::string_view size, bool replace) {
    return rt::Template({.name = "cell",
                         .cpu_source = source_of("cell", cat("p.y[0] = ", value, ';'), false),
                         .arguments = {cat("y: out i32[", size, ']')},
                         .geometry = [](const rt::Choice&) { return rt::Geometry{1}; },
                         .replace = replace});
  };
  const auto result_of = [](const rt::Template& kernel) {
    alignas(16) int y = 0;
    kernel.launch({Tensor{&y, DType::i32, {1}, Device::cpu()}});
    return y;
  };
  const rt::Template first = writing(1, "n", false);
  EXPECT_EQ(result_of(first), 1);
  EXPECT_TRUE(fails_with([&] { writing(2, "k", false); }, {"already registered"}));
  EXPECT_EQ(result_of(writing(2, "k", true)), 2);
  EXPECT_EQ(result_of(first), 1);
  EXPECT_TRUE(fails_with([] { rt::Problem::parse("user.cell n=1"); }, {"unknown field 'n'"}));
  std::vector<std::string> used;
  for (const rt::Problem& problem : rt::used_problems()) {
    if (problem.text().starts_with("user.cell")) used.push_back(problem.text());
  }
  EXPECT_EQ(used, (std::vector<std::string>{"user.cell", "user.cell k=1"}));
}

}  // namespace
}  // namespace test
