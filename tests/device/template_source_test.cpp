// What a user's source may hold: it reaches the compiler as it is, and means what it would in a file of its own.
#include <rt/rtkernels.h>

#include "api/process.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

/// A template that writes `value` to its one output, after the text `before`.
rt::TemplateSpec writing(const std::string& name, std::string_view before, std::string_view value) {
  const auto source = [&](std::string_view more) {
    return cat(before, "\nnamespace rt::device { template <typename Spec> RT_FN void ", name,
               "(const typename Spec::Params& p", more, ") { p.y[0] = ", value, "; } }");
  };
  return {.name = name,
          .gpu_source = source(""),
          .cpu_source = source(", i64"),
          .arguments = {"y: out f32[1]"},
          .geometry = [](const rt::Choice&) { return rt::Geometry{1}; }};
}

double result_of(const rt::TemplateSpec& spec, Executor& executor) {
  Array y(executor, DType::f32, {1});
  rt::Template(spec).launch({y.tensor}, y.launch());
  y.download();
  return y[0];
}

struct Text {
  std::string name;
  std::string before;
  std::string value;  // It is 7.
};

const Text texts[] = {{"continued", "#if 0\n#elif 0 || \\\n  1\n#define SEVEN 7\n#endif", "SEVEN"},
                      {"raw", "constexpr char raw[] = R\"(\n#else\n)\";", "sizeof(raw) - 1"},
                      {"commented", "/*\n#include \"common/formats.h\"\n*/\n#include \"common/formats.h\"",
                       "sizeof(GroupScale<e4m3>::amax) + 3"},
                      {"marked", "\xef\xbb\xbf#pragma once\r\n#define SEVEN \\\r\n 7\r\n", "SEVEN"},
                      {"names_that_were_free",
                       "#include \"common/formats.h\"\nnamespace rt::device { struct e8m0 { int to_codes; };\n"
                       "constexpr int timed_out = 3, opaque = 2, load_first = 1, wait_for_inputs = 1, to_codes = 0;\n"
                       "RT_FN f32 larger(f32 a, f32 b) { return a + b; } }",
                       "larger(timed_out, opaque + load_first + wait_for_inputs + to_codes)"},
                      {"macros", "#define S 3\n#define Entry 4", "S + Entry"}};

class TemplateSource : public OnSite {};

TEST_P(TemplateSource, ReachesTheCompilerUnchanged) {
  for (const Text& text : texts)
    EXPECT_EQ(result_of(writing(cat(text.name, '_', GetParam()), text.before, text.value), executor()), 7) << text.name;
}

RUN_ON(TemplateSource, real_sites);

constexpr std::string_view reverse_through_shared = R"(
namespace rt::device {
template <typename Spec>
RT_FN void NAME(const typename Spec::Params& p) {
  __shared__ f32 parts[128];
  const u32 t = thread_index();
  if (t < 128) parts[t] = p.x[t];
  if (t < 128) Shared{4 * t}.store(2 * p.x[t]);
  block_barrier();
  if (t < 128) p.y[t] = parts[127 - t] + Shared{4 * (127 - t)}.template load<f32>();
}
})";

rt::TemplateSpec reversing(const std::string& name) {
  return {.name = name,
          .gpu_source = cat("#define NAME ", name, reverse_through_shared),
          .arguments = {"x: in f32[128]", "y: out f32[128]", "bytes: const"},
          .geometry = [](const rt::Choice& choice) { return rt::Geometry{1, choice["bytes"]}; }};
}

class StaticSharedMemory : public OnSite {};

TEST_P(StaticSharedMemory, LivesBesideTheDynamic) {
  const rt::Template reverse(reversing("reverse_" + GetParam()));
  const Array x(executor(), DType::f32, {128}, 1);
  for (const int bytes : {512, target().shared_bytes - 1024}) {
    Array y(executor(), DType::f32, {128});
    reverse.launch({x.tensor, y.tensor, bytes}, y.launch());
    y.download();
    for (i64 at = 0; at < 128; ++at) ASSERT_EQ(y[at], static_cast<float>(3 * x[127 - at]));
    EXPECT_TRUE(fails_with([&] { reverse.launch({x.tensor, y.tensor, target().shared_bytes}); },
                           {"invalid_argument", "its __shared__ variables take"}));
  }
}

RUN_ON(StaticSharedMemory, (std::vector<std::string>{"cuda", "hip"}));

/// With no GPU, the GPU compilers still show that they take the text.
class TemplateSourceFor : public testing::TestWithParam<std::string> {};

TEST_P(TemplateSourceFor, Compiles) {
  const auto assembly_of = [&](const rt::TemplateSpec& spec, std::string_view fields = "") {
    std::ignore = rt::Template(spec);
    return rt::report::explain(rt::Problem::parse(cat("user.", spec.name, fields)), GetParam());
  };
  std::string about = assembly_of(reversing("reverse_" + GetParam()), " bytes=512");
  if (about.find("compiler_missing") != std::string::npos) {
    NEED(GetParam().starts_with("sm_") ? "nvrtc" : "hiprtc", fail(ErrorKind::unavailable, about));
  }
  for (const Text& text : texts) {
    about = assembly_of(writing(cat(text.name, '_', GetParam()), text.before, text.value));
    EXPECT_TRUE(about.find("0x40e00000") != std::string::npos || about.find("1088421888") != std::string::npos)
        << text.name << " should store the bits of 7";
  }
}

RUN_ON(TemplateSourceFor, (std::vector<std::string>{"sm_90a", "gfx942"}));

TEST(CpuTemplateSource, MayHaveTheNameOfAnythingInTheCodeAroundIt) {
  for (const char* name : {"task", "params", "run"})
    EXPECT_EQ(result_of(writing(name, "", "7"), engine().executor(Device::cpu())), 7) << name;
}

TEST(CpuTemplateSource, NeverReadsAVariableBeforeItsInitialiser) {
  Executor& cpu = engine().executor(Device::cpu());
  constexpr std::string_view parse_seven = "extern \"C\" int atoi(const char*); const char* volatile text = \"7\";";
  EXPECT_TRUE(
      fails_with([&] { result_of(writing("global", cat(parse_seven, "int seven = atoi(text);"), "seven"), cpu); },
                 {"compile", "global variable", "constexpr"}));
  EXPECT_EQ(result_of(writing("local", parse_seven, "[] { static int seven = atoi(text); return seven; }()"), cpu), 7);
  EXPECT_EQ(result_of(writing("folded", "int add(int a) { return a + 4; } int seven = add(3);", "seven"), cpu), 7);
}

TEST(CpuTemplateSource, WithAZeroByteIsRefused) {
  EXPECT_TRUE(fails_with([] { rt::Template(writing("cut", std::string_view("\0", 1), "7")); }, {"zero byte"}));
}

}  // namespace
}  // namespace test
