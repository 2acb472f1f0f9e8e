#include "ops/rows/part.h"

#include <atomic>

namespace rtk::rows {
namespace {

/// Every thread that finds an entry unwritten writes the same words to it, so none has to wait for another.
struct NumberedVariant {
  std::atomic<u64> tag;
  std::atomic<bool> is_written;
  std::array<std::atomic<u64>, sizeof(Variant) / sizeof(u64)> words;
};

constinit std::array<NumberedVariant, 16384> variants{};

}  // namespace

Option Whole::add(const Field& field) {
  if (fields_.size() == Problem::max_fields) refuse("the recipes have too many stages for one launch");
  fields_.push_back(field);
  return {static_cast<int>(fields_.size()) - 1};
}

TensorAt Whole::add(Operand operand) {
  if (operands_.size() == Call::max_operands)
    refuse("the recipes have more than ", Call::max_operands,
           " tensors between them, which is too many for one launch");
  if (!operand.name.ends_with("[1]"))
    call_ += cat(operand.name.substr(0, operand.name.find('[')), operands_.empty() ? ", *, " : ", ");
  operands_.push_back(operand);
  return {static_cast<int>(operands_.size()) - 1};
}

TensorAt Whole::find(std::string_view name) const {
  const auto found = std::ranges::find(operands_, name, &Operand::name);
  return {found != operands_.end() ? static_cast<int>(found - operands_.begin()) : -1};
}

Signature Whole::signature(std::string_view name) {
  return {.name = name,
          .fields = fields_,
          .operands = operands_,
          .call = call_,
          .runs_empty = true,
          .grammar = &recipe_grammar()};
}

Part::Part(Whole& whole, RowRecipe recipe, const std::function<std::string(std::string_view)>& name_of)
    : recipe_(recipe), is_interleaved_(op().option("act_and_mul.interleaved")), fallbacks_(op().operands.size()) {
  for (std::size_t at = 0; at < op().fields.size(); at += 2) {
    const Option pair = whole.add(Field{"part", Field::Kind::integer, 0});
    if (at == 0) first_field_ = pair.at;
  }
  for (Operand operand : op().operands) {
    operand.name = whole.keep(name_of(operand.name));
    operand.optional |= !places_.empty() && !operand.is_written();
    if (operand.in_place_with >= 0) operand.in_place_with = places_[operand.in_place_with].at;
    places_.push_back(operand.name.empty() ? TensorAt{} : whole.add(operand));
  }
}

void Part::default_to(std::string_view name, TensorAt other) {
  for (std::size_t at = 0; at < fallbacks_.size(); ++at) {
    if (op().operands[at].name == name) fallbacks_[at] = other;
  }
}

int Part::own_position(int operand) const {
  const auto found = std::ranges::find(places_, operand, &TensorAt::at);
  return found != places_.end() ? static_cast<int>(found - places_.begin()) : -1;
}

Problem Part::problem(const Problem& whole, i64 m) const {
  Problem own{.op = &op(), .layout = whole.layout};
  for (int at = 0; at < std::ssize(op().fields); ++at)
    own[at] = static_cast<u32>(static_cast<u64>(whole[first_field_ + at / 2]) >> at % 2 * 32);
  op().declared.m.set(own, m);
  return own;
}

void Part::put(const Problem& own, Problem& whole) const {
  if (is_interleaved_.is_set(own)) op().refuse("in a launch with others, interleaved=true is spelt layout=strided");
  const auto half = [&](int at) -> u64 {
    return at == op().declared.m.at || at == std::ssize(op().fields) || own[at] < 0 ? 0 : own[at];
  };
  for (int at = 0; at < std::ssize(op().fields); at += 2) {
    if (std::max(half(at), half(at + 1)) > UINT32_MAX)
      op().refuse("in a launch with others, a row may have ", UINT32_MAX, " columns, and a token as many rows");
    whole[first_field_ + at / 2] = static_cast<i64>(half(at) | half(at + 1) << 32);
  }
}

void Part::put_heads(i64 heads, Problem& whole) const {
  const int at = op().declared.heads.at, shift = at % 2 * 32;
  i64& pair = whole[first_field_ + at / 2];
  pair = static_cast<i64>((static_cast<u64>(pair) & ~(u64{UINT32_MAX} << shift)) | std::min<u64>(heads, UINT32_MAX)
                                                                                       << shift);
}

Call Part::call(const Call& whole) const {
  Call own{problem(whole.options, 0), Operands(places_.size())};
  for (std::size_t at = 0; at < places_.size(); ++at) {
    const Tensor& tensor = (places_[at].of(whole).given() ? places_[at] : fallbacks_[at]).of(whole);
    if (tensor.given()) own.tensors[at] = tensor;
  }
  // Slots that are given for all the parts are only for those that scatter.
  const Declarations& declared = op().declared;
  if (std::ranges::any_of(declared.scatters, [&](Option scatter) { return scatter.is_set(own.options); })) return own;
  for (const TensorAt slots : {declared.slots, declared.expert_slots}) {
    if (!place_of(slots).of(whole).given()) own.tensors[slots.at] = {};
  }
  return own;
}

void Part::put(const Call& own, Call& whole) const {
  for (std::size_t at = 0; at < places_.size(); ++at) {
    if (places_[at].at >= 0) whole.tensors[places_[at].at] = own.tensors[at];
  }
}

Problem Part::describe(const Call& own) const {
  for (std::size_t at = 0; const Operand& operand : op().operands) {
    if (!own.tensors[at++].given() && !operand.optional) op().refuse(operand.name, " is missing");
  }
  op().check_spelt_out(own);
  Problem problem = op().describe(own);
  // A part has no kernel of its own for the even and odd columns of one matrix. It reads them by their strides.
  if (is_interleaved_.is_set(problem)) problem.layout = Layout::strided;
  is_interleaved_.set(problem, 0);
  op().check(problem);
  op().make_options_canonical(problem);
  return problem;
}

std::uint16_t number_of(const Variant& variant) {
  u64 tag = 0;
  for (const u64 word : variant.words()) tag = std::rotl((tag ^ word) * 0x9e3779b97f4a7c15, 29);
  tag |= u64{1} << 63;
  for (std::size_t probe = 0; probe < variants.size(); ++probe) {
    const auto number = static_cast<std::uint16_t>((tag + probe) % variants.size());
    NumberedVariant& entry = variants[number];
    if (u64 held = entry.tag.load(); (held != 0 || !entry.tag.compare_exchange_strong(held, tag)) && held != tag)
      continue;
    if (!entry.is_written) {
      std::ranges::copy(variant.words(), entry.words.begin());
      entry.is_written = true;
    }
    if (std::ranges::equal(entry.words, variant.words(), [](const auto& held, u64 word) { return held == word; }))
      return number;
  }
  fail(ErrorKind::internal, "the process has used over ", variants.size(), " kinds of branch");
}

Variant numbered(std::uint16_t number) {
  std::array<u64, sizeof(Variant) / sizeof(u64)> words{};
  std::ranges::copy(variants.at(number).words, words.begin());
  return Variant::of(words);
}

std::vector<RowKernel> fit_together(std::span<const PartOfKernel> parts, const Config& config, const Target& target) {
  const int warp = target.wave_size;
  for (int threads = target.is_gpu() ? fit_warps(config.num_warps, target) * warp : 1; threads <= max_block_threads;
       threads *= 2) {
    std::vector<RowKernel> kernels;
    for (const auto& [op, variant] : parts) {
      const Config asked{.block_n = config.block_n, .num_warps = target.is_gpu() ? threads / warp : 0};
      kernels.push_back(op->kernel(variant, overlay(asked, op->candidates(variant, target).front()), target));
    }
    if (std::ranges::all_of(kernels, [&](const RowKernel& one) { return one.block.threads == threads; }))
      return kernels;
  }
  // A part may have less room than the config asks for.
  if (config.num_warps > 1) return fit_together(parts, {.block_n = config.block_n, .num_warps = 1}, target);
  refuse("these recipes need blocks of different sizes, so they cannot share a launch; call them one by one");
}

std::vector<WordSpan> split_at_semicolons(WordSpan words) {
  std::vector<WordSpan> parts;
  for (auto first = words.begin();; ++first) {
    const auto end = std::find(first, words.end(), ";");
    parts.emplace_back(first, end);
    if ((first = end) == words.end()) return parts;
  }
}

void take_layout_and_config(const Problem& own, Problem& whole) {
  if (own.layout) whole.layout = own.layout;
  whole.config = overlay(own.config, whole.config);
}

}  // namespace rtk::rows
