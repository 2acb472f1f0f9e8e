// A call without its addresses, and its text form: "transpose_copy dtype=bf16 m=50304 n=768".
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace rtk {

class Op;
using OpTable = std::span<const Op* const>;

/// One `name=value` of an op's problems. Every value is held as an i64.
struct Field {
  enum class Kind : u8 {
    size,     // Known only at run time; may be left out to mean "any".
    integer,  // The rest are options.
    flag,
    choice,  // One of a few words.
    real,    // The bits of an f32.
    dtype,   //
    dtypes,  // Up to two, a byte each: "f32,f16".
    named,   // The number that `names` gives a larger value, such as a Hadamard matrix, or 0.
  };

  /// As a field's fallback: it has none. As a size's value: any size.
  static constexpr i64 unset = -1;

  /// Turns a value that is too large for an i64 into a small number and back.
  struct Names {
    i64 (*parse)(std::string_view name);
    std::string (*name)(i64 number);
  };

  /// A name encodes up to 256 by 256 signs, four to a letter.
  static constexpr std::size_t longest_name = 4 + 256 * 256 / 4;

  std::string_view name;
  Kind kind;
  i64 fallback = unset;
  std::span<const std::string_view> choices{};
  const Names* names = nullptr;
  bool counts_tokens = false;  // The size that changes from one request to the next. An op has at most one.

  static constexpr Field tokens(std::string_view name) {
    return {.name = name, .kind = Kind::size, .counts_tokens = true};
  }
};

constexpr i64 as_field(DType dtype) { return static_cast<i64>(dtype); }
constexpr i64 as_field(DType first, DType second) { return as_field(first) | as_field(second) << 8; }
constexpr i64 as_field(float real) { return std::bit_cast<u32>(real); }

/// How much the kernel may assume about where the tensors lie.
enum class Layout : u8 {
  dense,      // Rows are contiguous, and no worse aligned than in freshly allocated contiguous tensors.
  unaligned,  // Rows are contiguous, but a pointer or a row stride is off a 16-byte boundary.
  strided,    // Anything.
};
inline constexpr std::array all_layouts{Layout::dense, Layout::unaligned, Layout::strided};

struct Problem {
  static constexpr int max_fields = 72;

  const Op* op = nullptr;
  std::array<i64, max_fields> values{};  // In the order of the op's fields.
  std::optional<Layout> layout{};
  Config config{};

  i64& operator[](int field) { return values[field]; }
  i64 operator[](int field) const { return values[field]; }
  DType dtype(int field, int position = 0) const {
    return static_cast<DType>((values[field] >> (8 * position)) & 0xff);
  }
  float real(int field) const { return std::bit_cast<float>(static_cast<u32>(values[field])); }

  /// A size that has no fallback was left out, so this stands for many calls.
  bool is_open() const;

  /// Some size is zero.
  bool is_empty() const;

  /// One call: what was left out takes its fallback. An open problem is refused.
  Problem closed() const;

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// Reads problem text that does not just begin with an op's name, and makes the op that it needs.
class Grammar {
 public:
  virtual ~Grammar() = default;

  /// There is at least one word.
  virtual bool claims(std::span<const std::string> words, bool names_an_op) const = 0;
  virtual Problem parse(std::span<const std::string> words) const = 0;
};

/// Takes any letter case, any blanks around `=` and `,`, and PyTorch's type names. The op checks the values.
Problem parse_problem(std::string_view text, OpTable ops);

/// The op that problem text names, or null.
const Op* op_named_in(std::string_view text, OpTable ops);

/// Whether problem text is for a user's template that is not among `ops`.
bool is_unregistered_template(std::string_view text, OpTable ops);

/// Reads "block_m=64 num_warps=4" over `base`. Commas may separate the fields.
Config parse_config(std::string_view text, Config base = {});

/// The canonical spellings, without the fields that are at their fallbacks.
void append(std::string& out, const Problem& problem);
std::string to_text(const Config& config);

// ---- The parts of that text, for a Grammar.

/// Lower-case words, with the blanks around `=` and `,` closed up. A `|` or `;` is a word, and so is a `:`
/// outside a value. What stands in quotation marks is kept as it is, between double ones.
std::vector<std::string> words_of(std::string_view text);
std::pair<std::string_view, std::string_view> split_assignment(std::string_view word);
i64 parse_value(const Field& field, std::string_view text);
std::string value_text(const Problem& problem, int field);
bool is_layout_or_config(std::string_view name);
void read_layout_and_config(std::span<const std::string> words, Problem& problem);

/// Adds " name=value", unless the field may be left out.
void append_field(std::string& out, const Problem& problem, int field);

/// The fields of Config by name, for code that treats them all alike.
inline constexpr std::array<std::pair<std::string_view, int Config::*>, 6> config_fields{
    {{"block_m", &Config::block_m},
     {"block_n", &Config::block_n},
     {"num_warps", &Config::num_warps},
     {"num_stages", &Config::num_stages},
     {"num_ctas", &Config::num_ctas},
     {"tma", &Config::tma}}};

/// `wanted`, with its zeros taken from `otherwise`.
Config overlay(const Config& wanted, Config otherwise);

}  // namespace rtk
