#include "support/drawn_recipes.h"

#include <cstdlib>
#include <map>
#include <set>

#include "ops/rows/stages/table.h"
#include "support/rig.h"

namespace test {
namespace {

using Choices = std::vector<std::string>;

/// One is drawn from each list. A stage that has no entry is drawn with its defaults.
const std::map<std::string, std::vector<Choices>> options_of{
    {"act_and_mul",
     {{"", "activation=gelu_tanh", "activation=swiglu_oai clamp=1.5", "clamp=0.7"}, {"", "", "interleaved=true"}}},
    {"rms_norm", {{"", "weight=f32"}, {"", "round_before_weight=true", "weight_offset=1 eps=0.01"}}},
    {"store", {{"", "", "to=f16", "to=bf16", "to=f32"}}},
    {"rotate",
     {{"width=1 scale=0.5", "width=4", "width=32", "width=128", "width=96", "width=16 matrix=4:1247"},
      {"", "", "pre=f32", "pre=bf16,f16"},
      {"", "", "post=f16"}}},
    {"quantize",
     {{"", "to=i8", "group=128", "group=64 pow2=true scale_layout=packed", "format=int4 group=32",
       "like=vllm_per_token", "format=mxfp4 scale_layout=swizzled", "format=mxfp8", "format=nvfp4 static_scale=true",
       "inv_scale=true", "static_scale=true", "static_scale=true formula=divide",
       "to=i8 static_scale=true formula=divide q_max=63"}}},
};

const std::string& drawn(const Choices& choices, Random& random) {
  return choices[random.between(0, std::ssize(choices) - 1)];
}

}  // namespace

std::vector<std::vector<std::string>> every_list_of_stages() {
  std::set<std::vector<std::string>> lists;
  for (u32 set = 1; set < 1U << std::size(rows::stage_table); ++set) {
    std::vector<std::string> stages;
    for (u32 at = 0; const rows::StageEntry& entry : rows::stage_table) {
      if ((set >> at++ & 1) != 0) stages.emplace_back(entry.name);
    }
    if (std::ranges::count(stages, "store") <= 1 && (stages.back() == "store" || stages.back() == "quantize"))
      lists.insert(stages);
  }
  return {lists.begin(), lists.end()};
}

std::string drawn_recipe(const std::vector<std::string>& stages, Random& random) {
  std::vector<std::string> steps = stages;
  for (std::string& step : steps) {
    const auto found = options_of.find(step);
    if (found == options_of.end()) continue;
    for (const Choices& choices : found->second) step += ' ' + drawn(choices, random);
  }
  return cat(join(steps, " | "), " dtype=", drawn({"bf16", "bf16", "f16", "f32"}, random));
}

u64 test_seed() {
  const char* const text = std::getenv("RTK_TEST_SEED");
  return text != nullptr ? parse_integer(text).value_or(1) : 1;
}

}  // namespace test
