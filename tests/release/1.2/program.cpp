// A program written against release 1.2. It uses the names that the release added to the C++ API, on the CPU, and
// writes its files into the current folder. Never change it to suit the library.
#include <rt/recipe.h>
#include <rt/rtkernels.h>

#include <cassert>
#include <cstdio>

namespace {

using enum rt::DType;

constexpr rt::Device cpu = rt::Device::cpu();

static_assert(static_cast<int>(rt::Activation::gelu) == 3 && static_cast<int>(rt::Activation::relu2) == 4 &&
              static_cast<int>(rt::Activation::quick_gelu) == 5 && static_cast<int>(rt::Activation::sigmoid) == 6);

void recipes() {
  float x[4] = {1, 3, 5, 5}, out[4] = {};
  std::int32_t slots[2] = {1, -1};
  const rt::Recipe step("layer_norm eps=0 | store scatter=true");
  assert(step.text().starts_with("layer_norm") && step.tensors().front() == "x");
  step({{"x", {x, f32, {2, 2}, cpu}}, {"slots", {slots, i32, {2}, cpu}}, {"out", {out, f32, {2, 2}, cpu}}},
       {.pdl = true});
  assert(out[0] == 0 && out[2] == -1 && out[3] == 1);

  float weights[2] = {};
  std::int32_t ids[2] = {};
  rt::Recipe("route k=2 renormalize=true")(
      {{"logits", {x, f32, {1, 4}, cpu}}, {"weights", {weights, f32, {1, 2}, cpu}}, {"ids", {ids, i32, {1, 2}, cpu}}});
  assert(ids[0] == 2 && ids[1] == 3 && weights[0] == 0.5F);
}

void scales() {
  float x[4] = {1, -254, 2, 3}, scale = 0;
  rt::tensor_scale({x, f32, {2, 2}, cpu}, {&scale, f32, {1}, cpu},
                   rt::TensorScaleOptions{.q_max = 127, .amax_floor = 1});
  std::int8_t q[4] = {1, 2, 3, 4};
  rt::dequantize({q, i8, {2, 2}, cpu}, {&scale, f32, {1, 1}, cpu}, {x, f32, {2, 2}, cpu}, {.group_rows = 2});
  assert(x[3] == 8);
  assert(rt::quantized_layout({4, 6, 1024}, {.group = 128, .per_matrix = true}).scales.bytes >= 4 * 6 * 8 * 4);

  float dense[4] = {1, 1, -1, 1}, pre[2] = {};
  assert(rt::HadamardMatrix::factor({dense, f32, {2, 2}, cpu}, {pre, f32, {2}, cpu}).order() == 1 && pre[0] == -pre[1]);
}

void templates() {
  const rt::Template add({
      .name = "add_1_2",
      .cpu_source =
          "namespace rt::device { template <typename Spec> RT_FN void add_1_2(const typename Spec::Params& p, "
          "i64 i) { p.x[i] += p.amount; if constexpr (Spec::has_bias) p.x[i] += p.bias[i]; } }",
      .arguments = {"x: inout f32[n]", "amount: f32", "bias: in f32[n] optional"},
      .space = {{}},
      .geometry = [](const rt::Choice& c) { return rt::Geometry{.blocks = c["n"]}; },
  });
  float x[2] = {1, 2};
  add.launch({{"amount", 2.0F}, {"x", rt::Tensor{x, f32, {2}, cpu}}});
  assert(x[1] == 4);
}

void serving() {
  rt::configure({.tuning_file = "tuning.json", .background_compile = false});
  const std::vector lines{rt::Problem::parse("layer_norm | quantize dtype=f32 n=64")};
  assert(rt::at_token_counts(lines[0], {1, 3}).size() == 2);
  int finished = 0;
  const std::vector<rt::TuneResult> results =
      rt::autotune(lines, cpu, {.seconds = 0.1, .tokens = {2}, .finished = [&](const rt::TuneResult&) { ++finished; }});
  assert(finished == 1 && results[0].problem.find("m=2") != std::string::npos);

  rt::precompile(rt::at_token_counts(lines[0], {2}), {"cpu"}, "bundle");
  assert(rt::report::bundle("bundle").find("entries") != std::string::npos);
  const rt::Stats now = rt::stats();
  assert(now.bad_indices + now.refusals + now.stand_ins == 0 && now.fell_back.empty());
  assert(now.stalls > 0 && now.stall_seconds > 0);
}

}  // namespace

int main() try {
  recipes();
  scales();
  templates();
  serving();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
