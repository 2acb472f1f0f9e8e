// The router's reference, which follows docs/recipes.md step by step, and the tensors that it is measured on.
#include <cmath>
#include <numeric>

#include "ops/reference/math.h"
#include "ops/route/op.h"
#include "ops/rows/tensors/indices.h"

namespace rtk::route {
namespace {

using Values = std::vector<float>;

/// The positions of the values, largest first and NaN last. Ties keep their order.
std::vector<i64> ranking(const Values& values) {
  std::vector<i64> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto beats = [&](i64 a, i64 b) {
    return values[a] > values[b] || (!std::isnan(values[a]) && std::isnan(values[b]));
  };
  std::ranges::sort(order, [&](i64 a, i64 b) { return beats(a, b) || (!beats(b, a) && a < b); });
  return order;
}

float share(float part, float total) { return total > 0 ? part / total : 0; }

void choose(const Declared& op, const Call& call, i64 token) {
  const Problem& options = call.options;
  const Tensor &logits = op.logits.of(call), &bias = op.bias.of(call);
  const i64 experts = logits.shape[1], k = op.k.of(options), groups = std::max<i64>(op.groups.of(options), 1),
            size = experts / groups;
  const bool is_softmax = op.scoring.choice<Scoring>(options) == Scoring::softmax;
  Values logit(experts), raw(experts), sums;
  for (i64 e = 0; e < experts; ++e) logit[e] = load_float(logits, token * logits.strides[0] + e);
  const float top = logit[ranking(logit)[0]];
  for (i64 e = 0; e < experts; ++e)
    raw[e] = std::isnan(logit[e]) ? 0
             : !is_softmax        ? reference_logistic(logit[e], 0)
             : logit[e] == top    ? 1
                                  : reference_exp(logit[e] - top);
  for (i64 first = 0; first < experts; first += size)
    sums.push_back(reference_sum(std::span(raw).subspan(first, size)));
  const auto score = [&, total = reference_sum(sums)](i64 e) { return is_softmax ? share(raw[e], total) : raw[e]; };

  Values rank = logit;
  for (i64 e = 0; e < experts && (bias.given() || groups > 1); ++e)
    rank[e] = std::isnan(logit[e]) ? NAN : score(e) + (bias.given() ? load_float(bias, e) : 0);
  std::vector<i64> best = ranking(rank);
  if (groups > 1) {
    Values of_groups;
    for (auto first = rank.begin(); first != rank.end(); first += size) {
      const std::vector<i64> within = ranking({first, first + size});
      of_groups.push_back(first[within[0]] + first[within[1]]);
    }
    std::vector<i64> kept = ranking(of_groups);
    kept.resize(op.keep_groups.of(options));
    std::erase_if(best, [&](i64 e) { return std::ranges::count(kept, e / size) == 0; });
  }

  Values chosen;
  for (i64 j = 0; j < k; ++j) chosen.push_back(raw[best[j]]);
  const bool is_padding = op.is_padding.of(call).given() && load_bits(op.is_padding.of(call), token) != 0;
  for (i64 j = 0; j < k; ++j) {
    const float weight = op.renormalize.is_set(options) ? share(chosen[j], reference_sum(chosen)) : score(best[j]);
    store_number(op.weights.of(call), token * k + j, is_padding ? 0 : weight * op.factor.real(options));
    store_bits(op.ids.of(call), token * k + j, is_padding ? -1 : best[j]);
  }
}

void order(const Declared& op, const Call& call, i64 local_experts, i64 capacity) {
  const auto layout = op.layout.choice<ExpertLayout>(call.options);
  const i64 choices = rows::count_along(op.ids.of(call).shape, 0, 2), align = op.align.of(call.options);
  const auto put = [&](TensorAt output, i64 at, i64 value) {
    if (output.of(call).given()) store_bits(output.of(call), at, value);
  };
  std::vector<std::vector<i64>> choices_of(local_experts);
  for (i64 choice = 0; choice < choices; ++choice) {
    const i64 id = rows::load_index(op.ids.of(call), choice);
    const i64 expert = id >= 0 && op.expert_map.of(call).given() ? rows::load_index(op.expert_map.of(call), id) : id;
    if (expert >= 0 && expert < local_experts) choices_of[expert].push_back(choice);
    put(op.rows, choice, -1);
  }
  rows::fill_with(op.sorted_ids.of(call), [&](i64) { return choices; });
  rows::fill_with(op.block_experts.of(call), [](i64) { return -1; });
  i64 start = 0;
  for (i64 expert = 0; expert < local_experts; ++expert) {
    const i64 count = std::ssize(choices_of[expert]), end = std::min(start + round_up(count, align), capacity);
    for (i64 place = 0; place < count && start + place < capacity; ++place) {
      put(op.rows, choices_of[expert][place],
          layout == ExpertLayout::masked ? expert * capacity + place : start + place);
      put(op.sorted_ids, start + place, choices_of[expert][place]);
    }
    for (i64 block = start / align; block < end / align; ++block) put(op.block_experts, block, expert);
    put(op.ends, expert, end);
    put(op.counts, expert, end);
    start = layout == ExpertLayout::masked ? 0 : end;
  }
  put(op.padded_total, 0, start);
}

}  // namespace

void RouteOp::reference(const Call& call) const {
  for (i64 token = 0; token < logits.of(call).shape[0]; ++token) choose(*this, call, token);
  if (layout_of(call.options) != ExpertLayout::none) order(*this, call, local_experts_of(call), capacity_of(call));
  if (recipe) recipe->op().reference(call_of_recipe(call));
}

Call RouteOp::arrange(const Problem& problem) const {
  Call call{problem, Operands(operands.size())};
  const i64 tokens = m.of(problem), count = experts.of(problem);
  logits.arrange(call, dtype.dtype(problem), {tokens, count});
  bias.arrange(call, bias_type.dtype(problem), {count});
  if (has_map.is_set(problem)) expert_map.arrange(call, DType::i32, {count});
  if (has_padding.is_set(problem)) is_padding.arrange(call, DType::u8, {tokens});
  const auto lay_out = [&](int at, DType type) {
    const rt::TensorLayout own = layout_of_output(call, at, type);
    call.tensors[at] =
        own.dtype != DType{} ? Tensor{nullptr, own.dtype, own.shape, own.strides, Device::cpu()} : Tensor{};
  };
  for (int at = weights.at; at <= padded_total.at; ++at) lay_out(at, {});
  if (!recipe) return call;

  const Problem own = recipe->problem(problem, tokens);
  Call arranged = recipe->op().arrange(own);
  std::vector<std::pair<int, DType>> scattered;
  for (int at = 0; const Operand& operand : recipe->op().operands) {
    Tensor& tensor = arranged.tensors[at];
    if (tensor.given() && is_scattered(own, operand.name))
      scattered.emplace_back(recipe->place_of({at}).at, std::exchange(tensor, {}).dtype);
    const auto sharing = recipe->op().option("quantize.scale_shape").choice<device::TensorScale>(own);
    if (tensor.given() && (operand.name == "static_scale" || operand.name == "inv_scale") &&
        sharing > device::TensorScale::broadcast)
      tensor = unplaced(DType::f32, sharing == device::TensorScale::by_ends ? Dims{local_experts_of(call)}
                                                                            : Dims{local_experts_of(call), 1, 1});
    ++at;
  }
  recipe->put(arranged, call);
  for (const auto& [at, type] : scattered) lay_out(at, type);
  return call;
}

bool RouteOp::takes_any_strides(const Problem& problem, int operand) const {
  return operand > padded_total.at &&
         recipe->op().takes_any_strides(recipe->problem(problem, m.of(problem)), recipe->own_position(operand));
}

/// The last experts are local, and in the opposite order.
void RouteOp::fill_indices(const Call& on_host) const {
  const i64 count = logits.of(on_host).shape[1], local = local_experts_of(on_host);
  rows::fill_with(expert_map.of(on_host),
                  [&](i64 expert) { return count - expert <= local ? count - 1 - expert : -1; });
  rows::fill_with(is_padding.of(on_host), [](i64 token) { return token % 5 == 3 ? 1 : 0; });
  if (!recipe) return;
  const Call own = call_of_recipe(on_host);
  for (const rows::DeclaredStages::Member& member : recipe->op().members) {
    if (member.entry->name != "store" && member.entry->name != "quantize") member.stage->fill_indices(own);
  }
}

}  // namespace rtk::route
