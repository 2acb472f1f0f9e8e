#include "support/drawn_recipes.h"

#include <cstdlib>
#include <map>
#include <regex>
#include <set>

#include "ops/rows/stages/table.h"
#include "support/rig.h"

namespace test {
namespace {

using Choices = std::vector<std::string>;

/// One is drawn from each list. A stage that has no entry is drawn with its defaults. $T is the type of x.
const std::map<std::string, std::vector<Choices>> options_of{
    {"combine",
     {{"k=2", "k=8 factor=2.5", "k=5"},
      {"", "rows=true"},
      {"", "expert_weights=f32", "expert_weights=bf16"},
      {"", "shared=true"}}},
    {"act_and_mul",
     {{"", "activation=gelu_tanh", "activation=swiglu_oai clamp=1.5", "clamp=0.7", "activation=gelu",
       "activation=sigmoid"},
      {"", "", "interleaved=true"}}},
    {"act",
     {{"", "activation=gelu", "activation=relu2", "activation=quick_gelu", "activation=sigmoid"},
      {"", "act_bias=$T", "act_bias=$T act_bias_shape=rows"}}},
    {"sandwich_norm", {{"", "weight_offset=1", "sandwich_weight=f32 round_before_weight=true"}}},
    {"add_residual",
     {{"", "", "wide=true", "wide=true f32_residual=true"},
      {"", "", "residual_gate=$T", "residual_gate=$T residual_gate_shape=rows",
       "residual_gate=$T residual_gate_shape=scalar"}}},
    {"rms_norm",
     {{"", "weight=f32", "weight=f16 round_before_weight=true", "weight_offset=1 eps=0.01", "weight_shape=none",
       "weight_shape=rows"}}},
    {"layer_norm", {{"", "eps=0.01"}, {"", "bias=$T", "bias=f32"}}},
    {"modulate", {{"", "mod_scale_shape=rows mod_shift_shape=rows", "mod_scale_shape=scalar"}}},
    {"map",
     {{R"(f="v * 0.5 + 1")", R"x(f="where(v > 0, v, slope * v) + 3" slope=f32)x",
       R"x(f="30 * tanh(v / 30) - min(a, abs(b))" a_shape=rows b_shape=scalar)x",
       R"x(f="log(1 + exp(v)) * erf(v) + sqrt(max(v, 0)) * sigmoid(-v)")x"}}},
    {"rope",
     {{"style=neox", "style=interleaved"},
      {"rotary=64", "rotary=128", "rotary=32 offset=64", "rotary=20", "rotary=64 head_dim=64", "rotary=48 head_dim=96"},
      {"", "cos_sin=f32"},
      {"", "", "axes=true"}}},
    {"store", {{"", "", "to=f16", "to=bf16", "to=f32"}, {"", "", "scatter=true"}}},
    {"rotate",
     {{"width=1 scale=0.5", "width=4", "width=32", "width=128", "width=96", "width=16 matrix=4:1247"},
      {"", "", "pre=f32", "pre=bf16,f16"},
      {"", "", "post=f16"}}},
    {"quantize",
     {{"", "to=i8", "group=128", "group=64 pow2=true scale_layout=packed", "format=int4 group=32",
       "like=vllm_per_token", "format=mxfp4 scale_layout=swizzled", "format=mxfp8", "format=nvfp4 static_scale=true",
       "inv_scale=true", "static_scale=true", "static_scale=true formula=divide",
       "to=i8 static_scale=true formula=divide q_max=63", "static_scale=true scale_shape=broadcast",
       "format=nvfp4 inv_scale=true scale_shape=by_ends"},
      {"", "", "", "scatter=true", "scatter=true expert_slots=3", "scatter=true q_alignment=8"}}},
};

const std::string& drawn(const Choices& choices, Random& random) {
  return choices[random.between(0, std::ssize(choices) - 1)];
}

bool is_recipe(const Stages& stages) {
  const auto count = [&](const char* name) { return std::ranges::count(stages, name); };
  return !stages.empty() && count("store") <= 1 && count("gather") + count("combine") <= 1 &&
         (stages.back() == "store" || stages.back() == "quantize");
}

}  // namespace

std::vector<Stages> lists_of_stages(Random& random) {
  std::vector<Stages> lists;
  std::set<std::pair<std::string, std::string>> neighbours;
  for (int draw = 0; draw < 20'000; ++draw) {
    Stages stages;
    for (const rows::StageEntry& entry : rows::stage_table) {
      if (random.one_in(draw < 1000 ? 2 : 4)) stages.emplace_back(entry.name);
    }
    if (!is_recipe(stages)) continue;
    const std::size_t known = neighbours.size();
    for (std::size_t at = 0; at < stages.size(); ++at) neighbours.emplace(at > 0 ? stages[at - 1] : "", stages[at]);
    if (neighbours.size() > known) lists.push_back(stages);
  }
  return lists;
}

std::string drawn_recipe(const Stages& stages, Random& random) {
  const bool reads_by_index = stages.front() == "gather" || stages.front() == "combine";
  const std::string dtype = drawn({"bf16", "bf16", "f16", "f32"}, random);
  Stages steps = stages;
  for (std::string& step : steps) {
    const auto found = options_of.find(step);
    if (found == options_of.end()) continue;
    for (const Choices& choices : found->second) {
      const std::string& words = drawn(choices, random);
      if (!reads_by_index || words != "interleaved=true") step += ' ' + words;
    }
  }
  const std::string text = cat(join(steps, " | "), " dtype=", dtype, random.one_in(6) ? " counts=true" : "");
  return std::regex_replace(text, std::regex("\\$T"), dtype);
}

u64 test_seed() {
  const char* const text = std::getenv("RTK_TEST_SEED");
  return text != nullptr ? parse_integer(text).value_or(1) : 1;
}

}  // namespace test
