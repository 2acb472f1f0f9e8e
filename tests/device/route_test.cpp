// The router on every backend, against the reference.
#include <cmath>

#include "core/extent.h"
#include "ops/reference/floats.h"
#include "support/rig.h"

namespace test {
namespace {

const std::string qwen = "route k=8 renormalize=true dtype=bf16 experts=128 ";
const std::string deepseek =
    "route k=8 renormalize=true scoring=sigmoid factor=2.5 groups=8 keep_groups=4 bias=f32 dtype=f32 experts=256 ";

class Routing : public OnSite {
 protected:
  /// One of each class of batch that takes its own launches. `line` has a # where m goes.
  std::vector<std::string> at_each_batch(const std::string& line) const {
    std::vector<std::string> lines;
    for (const int tokens : is_emulated() ? std::vector{3, 45, 530} : std::vector{1, 7, 16, 32, 33, 128, 500, 4099})
      lines.push_back(cat(line.substr(0, line.find('#')), "m=", tokens, line.substr(line.find('#') + 1)));
    return lines;
  }

  static Trial::Edit logits_of(const std::function<double(i64 token, i64 expert)>& value) {
    return [value](const Call& call) {
      const Tensor& logits = call.tensors[0];
      for (i64 at = 0; at < element_count(logits); ++at)
        store_number(logits, at, value(at / logits.shape[1], at % logits.shape[1]));
    };
  }
};

TEST_P(Routing, ChoosesAsTheReferenceDoes) {
  for (const std::string& line :
       {qwen + "m=5", deepseek + "m=5", deepseek + "m=70 is_padding=true",
        std::string("route k=2 renormalize=false dtype=f16 experts=8 m=40"),
        std::string("route k=16 renormalize=false dtype=f32 experts=1024 m=3"),
        std::string("route k=1 renormalize=false scoring=sigmoid dtype=bf16 experts=1 m=3"),
        std::string("route k=6 renormalize=false groups=5 keep_groups=3 dtype=bf16 experts=160 m=9"),
        std::string("route k=10 renormalize=true bias=bf16 dtype=bf16 experts=387 m=9")}) {
    for (const Fill fill : {Fill::ordinary, Fill::any_bits})
      EXPECT_TRUE(matches(Placement(parse(line).closed()), {}, fill));
  }
}

TEST_P(Routing, OrdersInEveryLayout) {
  for (const char* layout : {"layout=packed #", "layout=masked is_padding=true #",
                             "layout=sorted align=16 expert_map=true local_experts=40 #"})
    expect_all_match(at_each_batch(qwen + layout));
  expect_all_match({deepseek + "layout=packed align=128 m=20", qwen + "layout=sorted align=64 m=100"}, {.max_sms = 1});
}

TEST_P(Routing, PreparesTheTokensForTheExperts) {
  for (const char* rest : {"layout=packed # ; quantize group=128 scatter=true dtype=bf16 n=384",
                           "layout=sorted align=16 # ; quantize dtype=bf16 n=256"})
    expect_all_match(at_each_batch(qwen + rest), {.pdl = true});
  const std::vector<std::string> lines{
      qwen + "layout=packed m=2 ; quantize scatter=true dtype=bf16 n=2048",
      qwen + "layout=packed m=40 ; quantize scatter=true dtype=bf16 n=2048",
      deepseek + "layout=masked m=6 ; quantize group=128 pow2=true scale_layout=packed scatter=true dtype=bf16 n=7168",
      qwen + "layout=packed m=9 ; quantize static_scale=true scale_shape=by_ends scatter=true dtype=f16 n=256",
      qwen + "layout=packed expert_map=true local_experts=16 m=9 ; rms_norm | store scatter=true dtype=f32 n=77"};
  expect_all_match(lines);
  for (const std::string& line : lines) {
    const Problem problem = parse(line).closed();
    const ContextScope context(executor());
    EXPECT_TRUE(
        matches(engine().load_sized(problem, executor(), context.id()), Placement(problem), {}, Fill::ordinary));
    EXPECT_TRUE(matches(Placement(problem), {.max_sms = 1}));
  }
}

TEST_P(Routing, TakesCountsOfChoicesThatAreNoPowerOfTwoAndAShortLastGroup) {
  for (const int k : {3, 10}) {
    expect_all_match(at_each_batch(cat("route k=", k, " renormalize=true dtype=bf16 experts=20 layout=packed # ; ",
                                       "quantize group=128 scatter=true dtype=bf16 n=144")));
  }
}

TEST_P(Routing, TiesNansAndLopsidedExpertsAreOrdinary) {
  const Trial::Edit edits[] = {logits_of([](i64, i64) { return 1; }), logits_of([](i64, i64) { return NAN; }),
                               logits_of([](i64, i64) { return -INFINITY; }), logits_of([](i64 token, i64 expert) {
                                 return (token + expert) % 3 == 0 ? NAN : expert % 5;
                               }),
                               logits_of([](i64, i64 expert) { return expert > 120 ? INFINITY : -0.0; })};
  for (const std::string& line : {qwen + "layout=packed m=3", qwen + "layout=packed m=45", deepseek + "m=5"}) {
    for (const Trial::Edit& edit : edits)
      EXPECT_TRUE(matches(Placement(parse(line).closed()), {}, Fill::ordinary, edit));
  }
  expect_all_match({qwen + "layout=packed m=0", qwen + "layout=sorted align=16 m=0",
                    qwen + "layout=masked m=0 ; quantize scatter=true dtype=bf16 n=256"});
}

TEST_P(Routing, MoreRowsThanTheCapacityAreNeverSilent) {
  for (const char* rest :
       {"layout=masked capacity=2 m=3", "layout=packed capacity=100 m=45", "layout=sorted align=16 capacity=32 m=3",
        "layout=packed capacity=10 m=2 ; quantize scatter=true dtype=bf16 n=2048"}) {
    const auto before = engine().stats().bad_indices;
    const testing::AssertionResult result =
        matches(Placement(parse(qwen + rest).closed()), {}, Fill::ordinary, logits_of([](i64, i64) { return 1; }));
    if (target().is_gpu()) {
      EXPECT_TRUE(result);
      EXPECT_GT(engine().stats().bad_indices, before) << rest;
    } else {
      EXPECT_NE(std::string(result.message()).find("rows, and the capacity is"), std::string::npos) << result.message();
    }
  }
}

RUN_ON(Routing, all_sites);

}  // namespace
}  // namespace test
