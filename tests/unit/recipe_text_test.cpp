// A recipe's text, and its calls from C and C++.
#include <rt/rtkernels.h>

#include "ops/rows/servers.h"
#include "support/allocations.h"
#include "support/child.h"
#include "support/drawn_recipes.h"
#include "support/paths.h"
#include "support/rig.h"

namespace test {
namespace {

TEST(RecipeText, HasOneSpelling) {
  EXPECT_EQ(rt::Recipe(" Add_Residual|rms_norm  EPS = 1e-5\n").text(), "add_residual | rms_norm eps=1e-05 | store");
  EXPECT_EQ(rt::Recipe("quantize amax_floor=1 like=vllm_per_group").text(),
            "quantize group=128 amax_floor=1 formula=reciprocal");
  EXPECT_EQ(rt::Recipe("rotate width=4 | store to=float32").text(), "rotate width=4 | store to=f32");
}

TEST(RecipeText, WithSizesIsProblemTextThatReadsBack) {
  Random random(1);
  for (const Stages& stages : lists_of_stages(random)) {
    for (const char* sizes : {"", " m=4 n=768 layout=unaligned num_warps=4"}) {
      const Problem problem = parse(drawn_recipe(stages, random) + sizes);
      EXPECT_EQ(parse(cat(problem)), problem) << cat(problem);
    }
  }
}

TEST(RecipeText, IsTheProblemOfTheNamedCallThatDoesTheSame) {
  for (const auto& [recipe, named] : std::initializer_list<std::pair<std::string, std::string>>{
           {"rms_norm | store", "rms_norm"},
           {"add_residual | rms_norm eps=1e-5 | rotate width=64", "rms_norm residual=true eps=1e-5 width=64"},
           {"rms_norm | store | rotate width=32 | quantize format=mxfp4",
            "rms_norm_quantize normed=true width=32 format=mxfp4"},
           {"act_and_mul activation=swiglu_oai clamp=7 | quantize to=i8",
            "act_and_mul_quantize activation=swiglu_oai clamp=7 out=i8"},
           {"rotate width=128 | store to=f32 post=f16", "hadamard width=128 out=f32 post=f16"},
           {"rotate width=128 | quantize", "hadamard_quantize width=128"},
           {"quantize like=deepgemm_per_group", "quantize group=128 formula=reciprocal amax_floor=1e-4"}}) {
    EXPECT_EQ(parse(recipe + " dtype=bf16 n=4096"), parse(named + " dtype=bf16 n=4096")) << recipe;
  }
}

testing::AssertionResult refused(const std::string& text, std::initializer_list<std::string_view> words) {
  return fails_with([&] { const rt::Recipe recipe(text); }, words);
}

TEST(RecipeText, AnExpressionMayHaveCapitalExponentsAndAsManyBracketsAsItsLimitSays) {
  const auto nested = [](int depth) {
    return cat("map f=\"", std::string(depth, '('), "v*1E-5", std::string(depth, ')'), '"');
  };
  EXPECT_TRUE(has(std::string(rt::Recipe(nested(32)).text()), "v*1E-5"));
  EXPECT_TRUE(refused(nested(33), {"32 deep"}));
}

TEST(RecipeText, AMistakeIsNamedWithWhatWouldBeRight) {
  EXPECT_TRUE(refused("", {"empty", "act_and_mul"}));
  EXPECT_TRUE(refused("rms_nrm | quantize", {"unknown stage 'rms_nrm'", "did you mean 'rms_norm'"}));
  EXPECT_TRUE(refused("rms_norm |", {"a stage is missing after 'rms_norm |'"}));
  EXPECT_TRUE(refused("rms_norm quantize", {"'quantize' is a stage", "|"}));
  EXPECT_TRUE(fails_with([] { parse("rms_norm quantize dtype=bf16 m=1 n=8"); }, {"'quantize' is a stage", "|"}));
  EXPECT_TRUE(
      refused("rms_norm | add_residual", {"add_residual cannot come after rms_norm", "add_residual | rms_norm"}));
  EXPECT_TRUE(refused("store | rotate width=4 | store", {"store is given twice"}));
  EXPECT_TRUE(refused("store | rotate width=4", {"the result of rotate would go nowhere"}));
  EXPECT_TRUE(refused("rotate", {"rotate: width is missing"}));
  EXPECT_TRUE(refused("rms_norm epsilon=1", {"rms_norm: unknown option 'epsilon'", "eps"}));
  EXPECT_TRUE(refused("rms_norm | quantize eps=1", {"quantize: eps is an option of rms_norm"}));
  EXPECT_TRUE(refused("rms_norm eps=small", {"rms_norm: eps is 'small'"}));
  EXPECT_TRUE(refused("rms_norm eps=-1", {"eps is -1"}));
  EXPECT_TRUE(refused("rms_norm weight=f32", {"weight is a tensor"}));
  EXPECT_TRUE(refused("rms_norm n=4", {"n follows from the tensors"}));
  EXPECT_TRUE(refused("modulate eps=1", {"modulate: ", "'eps'", "has none"}));
  EXPECT_TRUE(refused("act_and_mul activation=swiglu_oai", {"needs clamp"}));
  EXPECT_TRUE(refused("quantize like=vllm", {"like", "vllm_per_token"}));
  EXPECT_TRUE(refused("quantize format=mxfp4 group=128", {"group=128 contradicts format=mxfp4"}));
  EXPECT_TRUE(refused(std::string(3000, 'x'), {"the limit is 2048"}));
}

TEST(RecipeText, SoIsOneInAnExpressionABranchOrARouter) {
  EXPECT_TRUE(refused("rope", {"rope: style is missing", "neox, interleaved"}));
  EXPECT_TRUE(refused("gather | combine", {"combine cannot follow gather"}));
  EXPECT_TRUE(refused("map", {"map: f is missing"}));
  EXPECT_TRUE(refused("map f=\"v * (a + 2\"", {"'v * (a + 2'", "at its end", "')'"}));
  EXPECT_TRUE(refused("map f=\"2 * sin(v)\"", {"at 'sin(v)'", "no such function", "tanh"}));
  EXPECT_TRUE(refused("map f=\"v; } #include <x>\"", {"at '; } #include <x>'", "an operator"}));
  EXPECT_TRUE(refused("map f=\"min(v)\"", {"min takes 2 arguments"}));
  EXPECT_TRUE(refused("rms_norm | map f=\"v * weight\"", {"another use for the name 'weight'"}));
  EXPECT_TRUE(refused("a: store ; b: rope", {"b: rope: style is missing"}));
  EXPECT_TRUE(refused("a: store ; a: store", {"two branches are named a"}));
  EXPECT_TRUE(refused("a: store ; b: store ; c: store ; d: store", {"the limit is 3"}));
  EXPECT_TRUE(refused("route k=8", {"renormalize is missing"}));
  EXPECT_TRUE(refused("route k=17 renormalize=true", {"k is 17", "16"}));
  EXPECT_TRUE(refused("route k=2 renormalize=true groups=2 keep_groups=3", {"keep_groups=3 contradicts groups=2"}));
  EXPECT_TRUE(refused("route k=2 renormalize=true layout=masked align=4", {"align contradicts layout=masked"}));
  EXPECT_TRUE(refused("route k=2 renormalize=true ; quantize scatter=true", {"scatter=true needs a layout"}));
}

TEST(RecipeText, WithBranchesOrARouterReadsBackToo) {
  for (const char* text :
       {"query: rope style=neox rotary=64 dtype=bf16 heads=4 n=64 ; value: store scatter=true dtype=f16 n=128",
        "a: map f=\"v * b\" b=f32 dtype=bf16 n=8 m=3 layout=unaligned",
        "route k=2 renormalize=false dtype=f32 experts=8",
        "route k=8 renormalize=true layout=packed dtype=bf16 m=4 experts=128 ; quantize scatter=true dtype=bf16 n=64"})
    EXPECT_EQ(parse(cat(parse(text))), parse(text)) << cat(parse(text));
}

TEST(RecipeText, AStaticQuantisersLineIsThatOfItsCalls) {
  EXPECT_EQ(parse("quantize like=vllm_static dtype=bf16 n=64"),
            parse("quantize formula=reciprocal static_scale=true dtype=bf16 n=64"));
  EXPECT_TRUE(refused("quantize static=true group=128", {"group", "static"}));
  EXPECT_TRUE(refused("quantize dtype=i8", {"'to'"}));
}

TEST(RecipeText, EveryServersNameIsARecipeAndIsInTheManual) {
  const std::string manual = contents(source_path("docs/quantisation.md"));
  for (const auto& [name, options] : rows::servers_quantizers) {
    EXPECT_EQ(rt::Recipe(cat("quantize like=", name)).text(), rt::Recipe(cat("quantize ", options)).text());
    EXPECT_TRUE(has(manual, cat('`', name, '`'))) << name;
  }
}

class RecipeCall : public testing::Test {
 protected:
  static rt::Tensor f32(float* data, const Dims& shape) { return {data, DType::f32, shape, Device::cpu()}; }

  float x_data[4] = {1, -1, 1, -1}, residual_data[4] = {2, -2, 2, -2}, weight_data[4] = {1, 2, 3, 4}, out_data[4] = {};
  rt::Tensor x = f32(x_data, {1, 4}), residual = f32(residual_data, {1, 4}), weight = f32(weight_data, {4}),
             out = f32(out_data, {1, 4});
  rt::Recipe step{"add_residual | rms_norm eps=0"};
};

TEST_F(RecipeCall, TakesItsTensorsByNameAndAllocatesNothingOnceWarm) {
  const auto call = [&] {
    step({{"weight", weight}, {"x", x}, {"residual", residual}, {"residual_out", residual}, {"out", out}});
  };
  call();
  EXPECT_EQ(std::vector(+residual_data, residual_data + 4), (std::vector<float>{3, -3, 3, -3}));
  EXPECT_EQ(std::vector(+out_data, out_data + 4), (std::vector<float>{1, -2, 3, -4}));
  const long before = allocations;
  call();
  EXPECT_EQ(allocations, before);
}

TEST_F(RecipeCall, AWrongTensorIsNamedBeforeAnythingIsWritten) {
  EXPECT_TRUE(fails_with([&] { step({{"x", x}, {"gamma", weight}}); }, {"unknown tensor 'gamma'", "weight"}));
  EXPECT_TRUE(fails_with([&] { step({{"x", x}, {"x", x}}); }, {"x is given too often"}));
  EXPECT_TRUE(fails_with([&] { step({{"x", x}, {"residual", residual}, {"weight", weight}, {"out", out}}); },
                         {"residual_out is missing"}));
  EXPECT_TRUE(fails_with(
      [&] { step({{"x", x}, {"residual", residual}, {"residual_out", out}, {"weight", weight}, {"out", out}}); },
      {"residual_out overlaps out"}));
  EXPECT_TRUE(
      fails_with([&] { rt::Recipe("store to=f16")({{"x", x}, {"out", out}}); }, {"out is f32; it should be f16"}));
  EXPECT_EQ(residual_data[0] + out_data[0], 2);
}

TEST_F(RecipeCall, TheLayoutsOfItsOutputsFollowFromItsInputs) {
  const rt_op* op = nullptr;
  ASSERT_EQ(rt_op_from_recipe("store to=f16 | quantize group=32", &op), RT_OK);
  const rt::Tensor x = f32(x_data, {3, 64});
  const rt::detail::CTensor input(x);
  std::array<rt_argument, 4> arguments;  // x, out, q and scales.
  arguments.fill({.struct_size = sizeof(rt_argument)});
  arguments[0].tensor = input;
  std::array<rt_tensor_layout, 4> layouts;
  layouts.fill({.struct_size = sizeof(rt_tensor_layout)});
  layouts[2].dtype = RT_I8;
  ASSERT_EQ(rt_op_output_layouts(op, arguments.data(), 4, layouts.data()), RT_OK) << rt_last_error();
  EXPECT_EQ(std::tuple(layouts[1].dtype, layouts[1].bytes), std::tuple(RT_F16, 384));
  EXPECT_EQ(std::tuple(layouts[2].dtype, layouts[2].bytes), std::tuple(RT_I8, 192));
  EXPECT_EQ(std::tuple(layouts[3].dtype, layouts[3].shape[1], layouts[3].strides[1]), std::tuple(RT_F32, 2, 3));
}

}  // namespace
}  // namespace test
