// Rows by index, RoPE and branches on every backend, against the reference.
#include "ops/rows/tensors/indices.h"
#include "core/extent.h"
#include "support/drawn_recipes.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

const std::string attention =
    "query: rms_norm | rope style=neox rotary=128 dtype=bf16 heads=8 n=128 ; "
    "key: rms_norm | rope style=neox rotary=128 | quantize scatter=true static_scale=true dtype=bf16 heads=2 n=128 ; "
    "value: quantize scatter=true static_scale=true dtype=bf16 heads=2 n=128";

class Indexed : public OnSite {
 protected:
  /// Puts the value in every third place of each tensor whose name ends so.
  static Trial::Edit poison(std::string_view name, i64 value) {
    return [name, value](const Call& call) {
      for (int at = 0; const Operand& operand : call.options.op->operands) {
        const Tensor& indices = call.tensors[at++];
        if (!operand.name.ends_with(name) || !indices.given()) continue;
        const i64 held = indices.dtype == DType::i32 ? std::clamp<i64>(value, INT32_MIN, INT32_MAX) : value;
        for (i64 place = 0; place < element_count(indices); place += 3) store_bits(indices, place, held);
      }
    };
  }

  /// With the call's own kernel, and with its sized one.
  void expect_match_with_strides(const std::vector<std::string>& lines) {
    expect_all_match(lines);
    Random random(test_seed());
    for (const std::string& line : lines) {
      const Problem problem = parse(line).closed();
      const ContextScope context(executor());
      const Launch launch{.max_sms = random.one_in(3) ? 8 : 0, .pdl = random.one_in(2)};
      EXPECT_TRUE(matches(random_placement(problem, random), launch, Fill::any_bits));
      if (!target().is_gpu()) continue;
      EXPECT_TRUE(
          matches(engine().load_sized(problem, executor(), context.id()), Placement(problem), {}, Fill::ordinary));
    }
  }

  std::string many() const { return is_emulated() ? " m=37" : " m=3001"; }
};

TEST_P(Indexed, RopeTurnsHeadsOfEveryModel) {
  expect_match_with_strides({
      "rope style=neox rotary=128 dtype=bf16 heads=4 n=128 m=5",
      "rope style=neox rotary=128 cos_sin=f32 dtype=bf16 heads=4 n=128" + many(),
      "rope style=neox rotary=256 dtype=f16 heads=3 n=256 m=5",
      "rope style=neox rotary=32 dtype=f16 heads=3 n=80 m=5",
      "rope style=neox rotary=96 dtype=bf16 heads=3 n=96 m=5",
      "rope style=interleaved rotary=64 offset=128 dtype=bf16 heads=3 n=192 m=5",
      "rope style=neox rotary=128 axes=true dtype=bf16 heads=2 n=128 m=5",
      "rope style=interleaved rotary=6 offset=1 dtype=f32 heads=3 n=9 m=5",
      "rms_norm | rope style=neox rotary=128 head_dim=128 dtype=bf16 n=5120 m=3",
      "rms_norm | rope style=neox rotary=72 head_dim=72 dtype=bf16 n=72000 m=2",
  });
}

TEST_P(Indexed, BranchesEqualTheirRecipes) {
  expect_match_with_strides({
      attention + " m=1",
      attention + many(),
      cat("latent: rms_norm | quantize group=128 scatter=true dtype=bf16 n=512 ; ",
          "rotary: rope style=interleaved rotary=64 | store scatter=true dtype=bf16 n=64 m=7"),
      cat("key: rope style=neox rotary=64 | rotate width=64 | quantize to=i8 scatter=true q_alignment=4 ",
          "dtype=f16 heads=2 n=64 ; ",
          "value: rotate width=64 | quantize to=i8 scatter=true q_alignment=4 dtype=f16 heads=2 n=64 m=9"),
      cat("long: add_residual | rms_norm | quantize dtype=bf16 n=7168 ; ",
          "odd: act activation=gelu dtype=f32 heads=3 n=33 m=4"),
  });
}

TEST_P(Indexed, ExpertsRowsAreScatteredCountedAndCombined) {
  expect_match_with_strides({
      "quantize group=128 scatter=true expert_slots=8 dtype=bf16 n=2048 m=5",
      "quantize scatter=true expert_slots=2 static_scale=true scale_shape=by_expert dtype=bf16 n=256 m=40",
      cat("quantize format=nvfp4 scale_layout=swizzled inv_scale=true scale_shape=by_ends scatter=true "
          "expert_slots=4 ",
          "dtype=bf16 n=160 m=40"),
      "act_and_mul | quantize group=128 counts=true dtype=bf16 heads=40 n=768 m=9",
      "act_and_mul | quantize counts=true dtype=f16 heads=3 n=2048 m=9",
      "quantize format=mxfp4 scale_layout=swizzled counts=true dtype=bf16 heads=3 n=96 m=130",
      "quantize group=128 pow2=true scale_layout=packed counts=true dtype=bf16 heads=5 n=640 m=12",
      "combine k=8 rows=true expert_weights=f32 | add_residual | rms_norm | quantize group=128 dtype=bf16 n=7168 m=2",
      "combine k=8 rows=true expert_weights=f32 shared=true | add_residual | rms_norm | quantize dtype=bf16 n=2048" +
          many(),
      // Two blocks share each of these rows, and agree on its scale.
      "combine k=3 rows=true expert_weights=f32 | add_residual | rms_norm | quantize dtype=bf16 n=6272 m=129",
      "combine k=16 dtype=f16 n=99 m=3",
      "gather | rms_norm | store | quantize dtype=bf16 n=4096 m=3",
  });
}

/// The reference writes nothing for such a slot, and reads zeros or NaN for such a row.
TEST_P(Indexed, NoIndexHoweverWildTouchesOtherMemory) {
  for (const auto& [line, name] : std::initializer_list<std::pair<std::string, std::string_view>>{
           {attention + " m=6", "slots"},
           {attention + " m=6", "positions"},
           {"store scatter=true expert_slots=3 dtype=f32 n=33 m=6", "expert_slots"},
           {"gather dtype=bf16 n=512 m=6", "rows"},
           {"combine k=4 rows=true dtype=bf16 n=512 m=6", "rows"}}) {
    const Placement call(parse(line).closed());
    for (const i64 negative : {i64{-1}, INT64_MIN})
      EXPECT_TRUE(matches(call, {}, Fill::ordinary, poison(name, negative)));
    for (const i64 large : {i64{100'000}, (i64{1} << 32) + 1, INT64_MAX}) {
      const auto before = engine().stats().bad_indices;
      const testing::AssertionResult result = matches(call, {}, Fill::ordinary, poison(name, large));
      if (target().is_gpu()) {
        EXPECT_TRUE(result);
        EXPECT_GT(engine().stats().bad_indices, before) << line;
      } else {
        EXPECT_TRUE(std::string(result.message()).find(cat(name, " holds ")) != std::string::npos) << result.message();
      }
    }
  }
}

TEST_P(Indexed, ACacheMayHaveMoreThan2To32Elements) {
  constexpr i64 huge_bytes = i64{5} << 30;
  const Problem problem = parse("quantize scatter=true static_scale=true dtype=bf16 heads=2 n=128 m=100").closed();
  Trial trial(executor(), Placement(problem), 1, Fill::ordinary);
  Call call = trial.call();
  Tensor& cache =
      call.tensors[std::ranges::find(problem.op->operands, "q", &Operand::name) - problem.op->operands.begin()];
  const Tensor compact = cache;
  cache.data = trial.harness().allocate(huge_bytes);
  cache.strides[0] = (huge_bytes - compact.strides[0]) / (compact.shape[0] - 1) / 16 * 16;
  const auto copy_pages = [&](const Tensor& from, const Tensor& to) {
    for (i64 page = 0; page < compact.shape[0]; ++page) {
      trial.harness().copy(static_cast<u8*>(to.data) + page * to.strides[0],
                           static_cast<u8*>(from.data) + page * from.strides[0], compact.strides[0]);
    }
  };
  copy_pages(compact, cache);
  engine().run(call, {.stream = trial.stream()});
  copy_pages(cache, compact);
  EXPECT_EQ(trial.mismatch().value_or(""), "");
}

RUN_ON(Indexed, all_sites);

}  // namespace
}  // namespace test
