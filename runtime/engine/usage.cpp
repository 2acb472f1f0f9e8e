#include "engine/usage.h"

#include <bit>

#include "base/log.h"
#include "core/manifest.h"

namespace rtk {
namespace {

/// A hash that is a sum of products has no chain of multiplications, so it costs a warm call about a cycle a field.
constexpr auto factors = [] {
  std::array<u64, Problem::max_fields + config_fields.size() + 2> odd{};
  for (u64 state = 1; u64& factor : odd) {
    state = (state ^ state >> 31) * 0x9e3779b97f4a7c15 + 1;
    factor = state | 1;
  }
  return odd;
}();

u64 term(std::size_t position, i64 value) { return static_cast<u64>(value) * factors[position]; }

u64 hash_op_and_config(const Problem& call) {
  u64 sum = address_of(call.op) * factors.back();
  for (std::size_t at = Problem::max_fields; const auto& [name, member] : config_fields)
    sum += term(at++, call.config.*member);
  return sum;
}

/// Never 0, and with well mixed low bits.
u64 tag_of(u64 hash) { return (hash ^ hash >> 32) | u64{1} << 63; }

Problem open_line(const Usage::Line& line) { return (line.is_wide ? widest_line_of : line_of)(line.first); }

/// Whether an open line would lose something of a call: a kernel with its token count compiled in, or, for an op with
/// no token count, any sizes to be timed on. The manifest may be recorded on a CPU and used on a GPU.
bool gains_from_shape(const Problem& call) {
  const Op& op = *call.op;
  if (op.is_collective || call.is_empty()) return false;
  const Variant variant = op.classify(call, {.kind = DeviceKind::cuda});
  return op.token_field() < 0 || op.sized(variant, call) != op.sized(variant, line_of(call));
}

}  // namespace

Usage::Line* Usage::note(const Problem& call, const Target& target) {
  const Op& op = *call.op;
  u64 all = hash_op_and_config(call);
  for (std::size_t at = 0; at < op.fields.size(); ++at) all += term(at, call.values[at]);
  u64 shape = 0;
  for (u64 open = op.open_sizes(); open != 0; open &= open - 1)
    shape += term(std::countr_zero(open), call[std::countr_zero(open)]);
  if (op.open_sizes() == 0) all += term(factors.size() - 2, static_cast<i64>(call.layout.value_or(Layout::dense)));

  const u64 tag = tag_of(all - shape);
  if (Line* const line = find(tag)) {
    if (line->is_written.load(std::memory_order_acquire) && line->shape != shape &&
        !line->has_other_shapes.load(std::memory_order_relaxed))
      line->has_other_shapes = true;
    return line;
  }

  u64 general = ~hash_op_and_config(call);
  for (const Variant variant = op.general(call, target); const u64 word : variant.words())
    general = (general ^ word) * factors[0];
  Line* const wide = add(tag_of(general), call, 0, true);
  if (wide == nullptr || wide->members > most_lines_alike || ++wide->members > most_lines_alike) return wide;
  return add(tag, call, shape, false);
}

Usage::Line* Usage::find(u64 tag) {
  for (std::size_t probe = 0; probe < capacity; ++probe) {
    const std::size_t at = (tag + probe) % capacity;
    const u64 held = tags_[at].load(std::memory_order_relaxed);
    if (held == tag) return &lines_[at];
    if (held == 0) break;
  }
  return nullptr;
}

/// Or finds, if another call has added it.
Usage::Line* Usage::add(u64 tag, const Problem& call, u64 shape, bool is_wide) {
  for (std::size_t probe = 0; probe < capacity; ++probe) {
    const std::size_t at = (tag + probe) % capacity;
    Line& line = lines_[at];
    if (u64 held = tags_[at].load(); held != 0 || !tags_[at].compare_exchange_strong(held, tag)) {
      if (held == tag) return &line;
      continue;
    }
    line.first = call;
    line.shape = shape;
    line.is_wide = is_wide;
    line.is_written.store(true, std::memory_order_release);
    return &line;
  }
  has_overflowed_ = true;
  return nullptr;
}

std::vector<Problem> Usage::manifest() const {
  if (has_overflowed_)
    log(LogLevel::warn, "the process has used over ", capacity, " kinds of call; the rest are not listed");
  std::vector<Problem> problems;
  for (const Line& line : lines_) {
    if (!line.is_written || (line.is_wide && line.members <= most_lines_alike)) continue;
    problems.push_back(open_line(line));
    if (!line.is_wide && !line.has_other_shapes && gains_from_shape(line.first)) problems.push_back(line.first);
  }
  return problems;
}

std::vector<Problem> Usage::fallen_back() const {
  std::vector<Problem> problems;
  for (const Line& line : lines_) {
    if (line.is_written && line.fell_back) problems.push_back(open_line(line));
  }
  return problems;
}

}  // namespace rtk
