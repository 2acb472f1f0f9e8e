// Recipes on every backend, against the reference.
#include "ops/rows/recipe.h"
#include "base/parallel.h"
#include "core/manifest.h"
#include "engine/coverage.h"
#include "engine/warm_up.h"
#include "support/child.h"
#include "support/drawn_recipes.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

using Recipes = OnSite;

/// A recipe's problem in one of its variants, which may be any that is small enough to check.
Problem some_variant(const std::string& recipe, const Target& target, i64 budget, Random& random) {
  std::vector<Problem> examples = examples_of(parse(recipe), target);
  std::erase_if(examples, [&](const Problem& example) { return volume(example) > budget; });
  return examples.at(random.between(0, std::ssize(examples) - 1));
}

TEST_P(Recipes, EveryStageEqualsTheReferenceAfterEveryOther) {
  Random random(test_seed() + target().wave_size);
  const i64 budget = is_emulated() ? 140'000 : 2'000'000;
  std::vector<Problem> problems;
  for (const Stages& stages : lists_of_stages(random)) {
    for (int round = 0; round < (is_emulated() || !target().is_gpu() ? 1 : 4); ++round)
      problems.push_back(some_variant(drawn_recipe(stages, random), target(), budget, random));
  }
  run_ahead(
      problems.size(),
      [&](std::size_t at) {
        const Op& op = *problems[at].op;
        engine().binary(instantiate({&op, op.classify(problems[at], target()), {}}, target()), target(),
                        executor().compiler());
      },
      [&](std::size_t at) {
        for (const Fill fill : {Fill::ordinary, Fill::any_bits}) {
          const Placement call = random_call_like(problems[at], target(), is_emulated() ? 40'000 : 200'000, random);
          EXPECT_TRUE(matches(call, {.max_sms = random.one_in(3) ? 2 : 0, .pdl = random.one_in(2)}, fill));
        }
      });
  RecordProperty("kernels", static_cast<int>(problems.size()));
}

TEST_P(Recipes, TheLongestEqualsTheReferenceInEveryKindOfTeam) {
  const std::string longest = "act_and_mul | add_residual | rms_norm | store | quantize dtype=bf16 ";
  expect_all_match({longest + "m=5 n=96", longest + "m=3 n=2880", longest + "m=2 n=4099", longest + "m=2 n=40000",
                    longest + "m=2 n=140001", longest + "m=3 heads=5 n=128", longest + "m=3 n=2880 interleaved=true",
                    longest + "m=0 n=96", longest + "m=3 n=0",
                    "add_residual | rotate width=32 | store to=f32 | quantize dtype=f16 m=2 n=70016 post=f32"});
}

TEST_P(Recipes, SizedKernelsEqualTheReference) {
  Random random(test_seed());
  for (const Stages& stages : lists_of_stages(random)) {
    if (!target().is_gpu() || (is_emulated() && !random.one_in(6))) continue;
    const char* const sizes[] = {" m=3 n=3072", " m=40 n=768", " m=300 n=1536", " m=4200 n=384"};
    const Problem problem =
        parse(drawn_recipe(stages, random) + sizes[random.between(0, is_emulated() ? 1 : 3)]).closed();
    const ContextScope context(executor());
    EXPECT_TRUE(matches(engine().load_sized(problem, executor(), context.id()), Placement(problem), {}, Fill::ordinary))
        << cat(problem);
  }
}

TEST_P(Recipes, OneThatANamedCallCanExpressTakesItsKernel) {
  const Problem named = parse("rms_norm_quantize dtype=bf16 m=3 n=256 eps=1e-5 residual=true group=128").closed();
  warm_up(engine(), {named}, device());
  engine().gate().close();

  const Op& recipe = rows::recipe_op("add_residual | rms_norm eps=1e-5 | quantize group=128");
  Problem own = recipe.defaults();
  for (int at = 0; const Field& field : recipe.fields) {
    if (field.name == "dtype") own[at] = as_field(DType::bf16);
    if (field.name == "m") own[at] = 3;
    if (field.name == "n") own[at] = 256;
    ++at;
  }
  EXPECT_TRUE(matches(Placement(own.closed())));
  EXPECT_EQ(engine().stats().fallbacks, 0);
  EXPECT_EQ(engine().used(), std::vector{line_of(named)});
}

TEST_P(Recipes, AreWarmedFrozenAndRecordedByTheirText) {
  const std::string line = "act_and_mul | add_residual | store dtype=f16 m=3 n=512";
  warm_up(engine(), {parse(line)}, device());
  engine().gate().close();
  EXPECT_TRUE(matches(line));
  EXPECT_EQ(engine().stats().fallbacks, 0);
  EXPECT_EQ(join(engine().used()), "act_and_mul | add_residual | store dtype=f16 heads=1 n=512");
  EXPECT_PRED2(has, matches("add_residual dtype=f16 m=3 n=512").message(),
               "manifest: add_residual | store dtype=f16 m=3 n=512");
}

RUN_ON(Recipes, all_sites);

}  // namespace
}  // namespace test
