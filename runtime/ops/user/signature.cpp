#include "ops/user/signature.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

using Kind = UserArgument::Kind;

constexpr int max_maps = 8;  // A Plan has room for so many.
constexpr int max_fields = 12;

// The last four are in the order of TensorMapUse.
constexpr std::string_view roles[] = {"in", "out", "inout", "load", "multicast_load", "store", "reduce"};
constexpr int first_map_role = 3;
constexpr std::string_view options[] = {"strided", "rtol",    "atol",      "below",    "sorted",     "optional",
                                        "tile",    "swizzle", "multicast", "fill_nan", "rewritable", "internal_type"};
constexpr int first_map_option = 6;
constexpr std::string_view reserved[] = {"layout", "aligned", "threads", "max_sms", "multiprocessors", "wave_size"};

std::optional<double> parse_real(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

/// A misspelt type would otherwise be a type variable, which takes any type.
bool looks_like_a_type(std::string_view name) {
  constexpr std::string_view before_bits[] = {"f",     "fp",     "bf",  "bfp",  "tf",   "i",    "s",      "u",
                                              "float", "bfloat", "int", "uint", "mxfp", "nvfp", "complex"};
  constexpr std::string_view whole[] = {"bfloat", "bool", "byte", "char", "single", "uint", "unsigned"};
  const std::size_t digit = name.find_first_of("0123456789");
  if (digit == std::string_view::npos) return std::ranges::count(whole, name) > 0;
  const bool counts_bits = parse_integer(name.substr(digit, name.find_first_not_of("0123456789", digit) - digit)) >= 4;
  const bool is_minifloat = digit == 1 && name[0] == 'e' && name.substr(2).starts_with('m');
  return is_minifloat || (counts_bits && std::ranges::count(before_bits, name.substr(0, digit)) > 0);
}

class Parser {
 public:
  explicit Parser(UserSignature& signature) : signature_(signature) {}

  void parse(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) refuse("it should be 'name: kind'");
    UserArgument argument{std::string(trim(line.substr(0, colon)))};
    check_new(argument.name);
    const std::string_view rest = trim(line.substr(colon + 1));
    if (rest == "const") {
      argument.kind = Kind::constant;
      argument.type = field(argument.name, Field::Kind::integer);
    } else if (rest == "lamport") {
      argument.kind = Kind::lamport;
    } else if (rest.find('[') == std::string_view::npos) {
      parse_scalar(rest, argument);
    } else {
      parse_tensor(rest, argument);
    }
    signature_.arguments.push_back(std::move(argument));
  }

  /// Indices often come before the tensor that they point into, so a bound is looked up once every size is known.
  void finish() {
    for (const auto& [position, bound] : bounds_) {
      UserArgument& argument = signature_.arguments[position];
      try {
        argument.below = number(bound, false);
      } catch (const Error&) {
        refuse(argument.name, " has below=", quote(bound), "; it should be a positive number, a size or a constant");
      }
      // Every config is tried on the same data.
      if (argument.below->member != nullptr) refuse("the bound of ", argument.name, " cannot be a field of the config");
    }
  }

 private:
  void check_new(std::string_view name) const {
    check_identifier("the name", name);
    if (std::ranges::count(signature_.arguments, name, &UserArgument::name) +
            std::ranges::count(signature_.arguments, name, &UserArgument::strides_name) +
            std::ranges::count(signature_.fields, name, &Field::name) >
        0) {
      refuse(quote(name), " is already the name of something else");
    }
    if (std::ranges::count(reserved, name) > 0 || config_member(name) != nullptr) refuse(quote(name), " is reserved");
  }

  static int Config::* config_member(std::string_view name) {
    for (const auto& [known, member] : config_fields) {
      if (name == known) return member;
    }
    return nullptr;
  }

  /// Finds a field, or adds it.
  Term field(std::string_view name, Field::Kind kind) {
    std::vector<Field>& fields = signature_.fields;
    const auto found = std::ranges::find(fields, name, &Field::name);
    const auto position = static_cast<int>(found - fields.begin());
    if (found == fields.end() || found->kind != kind) {
      check_new(name);
      fields.push_back({signature_.names.emplace_back(name), kind});
    }
    return {.field = position};
  }

  Term number(std::string_view text, bool in_shape) {
    text = trim(text);
    if (const std::optional<i64> value = parse_integer(text)) {
      if (*value < 1 || *value > INT32_MAX) refuse(quote(text), " should be positive");
      return {*value};
    }
    if (in_shape) return field(text, Field::Kind::size);
    if (const auto member = config_member(text)) return {.member = member};
    const auto found = std::ranges::find(signature_.fields, text, &Field::name);
    if (found == signature_.fields.end() || found->kind == Field::Kind::dtype) {
      refuse(quote(text), " should be a number, a field of the config, or an earlier size or constant");
    }
    return field(text, found->kind);
  }

  Term type(std::string_view text) {
    try {
      return {as_field(parse_dtype(text))};
    } catch (const Error&) {
      if (looks_like_a_type(text)) throw;
      return field(text, Field::Kind::dtype);
    }
  }

  static void parse_scalar(std::string_view text, UserArgument& argument) {
    const std::vector<std::string_view> sides = split(text, '=');
    constexpr std::string_view names[] = {"i32", "i64", "f32", "f64"};
    argument.type = {as_field(parse_dtype(names[index_of("scalar type", trim(sides[0]), names)]))};
    if (sides.size() == 1) return;
    const std::string_view value = trim(sides[1]);
    const std::optional<double> example = parse_real(value);
    if (sides.size() > 2 || !example || std::abs(*example) > INT32_MAX)
      refuse(quote(value), " should be a number of ordinary size");
    argument.example = *example;
  }

  void parse_tensor(std::string_view text, UserArgument& argument) {
    const std::size_t blank = text.find(' '), open = text.find('['), close = text.find(']');
    if (blank > open || close == std::string_view::npos || close < open)
      refuse("a tensor should be like 'in dtype[m, n]'");
    const int role = index_of("role", text.substr(0, blank), roles);
    argument.kind = role < first_map_role ? Kind::pointer : Kind::map;
    argument.type = type(trim(text.substr(blank, open - blank)));
    for (const std::string_view size : split(text.substr(open + 1, close - open - 1), ','))
      argument.shape.push_back(number(size, true));
    if (argument.shape.size() > Dims::max_rank) refuse("a tensor has at most ", Dims::max_rank, " axes");

    using Role = Operand::Role;
    constexpr Role of_role[] = {Role::input, Role::output, Role::updated, Role::input,
                                Role::input, Role::output, Role::updated};
    argument.operand = static_cast<int>(signature_.operands.size());
    signature_.operands.push_back(
        {.name = signature_.names.emplace_back(argument.name), .role = of_role[role], .as_arranged = true});
    if (argument.kind == Kind::map) argument.map.use = static_cast<TensorMapUse>(role - first_map_role);
    if (argument.map.use == TensorMapUse::multicast_load) argument.multicast = {.member = &Config::num_ctas};
    for (const std::string_view word : split(text.substr(close + 1), ' ')) {
      if (word.empty()) continue;
      const std::string_view name = word.substr(0, word.find('='));
      const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
      if (index_of("option", name, options) >= first_map_option) {
        parse_map_option(name, value, argument);
      } else if (name == "rtol" || name == "atol") {
        parse_tolerance(name, value, signature_.operands.back());
      } else if (name != "below" && word != name) {
        refuse(name, " takes no value");
      } else if (name == "optional") {
        if (argument.kind == Kind::map) refuse("a tensor map cannot be optional");
        signature_.operands.back().optional = true;
        argument.is_given = field("has_" + argument.name, Field::Kind::flag);
        signature_.fields[argument.is_given.field].fallback = 0;
      } else if (name == "strided") {
        allow_strides(argument);
      } else {
        parse_index_option(name, value, argument);
      }
    }
  }

  static void parse_tolerance(std::string_view name, std::string_view value, Operand& operand) {
    if (!operand.is_written()) refuse(name, " is for comparing results, so only an output has it");
    const double tolerance = parse_real(value).value_or(-1);
    if (tolerance < 0) refuse(name, " is ", quote(value), "; it should be a finite number, and not negative");
    (name == "rtol" ? operand.tolerance.relative : operand.tolerance.absolute) = tolerance;
  }

  void allow_strides(UserArgument& argument) const {
    if (argument.kind == Kind::map) refuse("a tensor map takes strides without being declared strided");
    if (argument.shape.size() < 2) refuse("strided needs at least two axes, since the last stride is always 1");
    argument.strides_name = argument.name + "_strides";
    check_new(argument.strides_name);
  }

  void parse_index_option(std::string_view name, std::string_view value, UserArgument& argument) {
    if (signature_.operands.back().role == Operand::Role::output)
      refuse(name, " says what the tuner puts in a tensor, so only one that is read has it");
    if (argument.type.field < 0 && !is_integer(static_cast<DType>(argument.type.number)))
      refuse(name, " is for a tensor of integers");
    if (name == "below") bounds_.emplace_back(signature_.arguments.size(), value);
    argument.sorted |= name == "sorted";
  }

  void parse_map_option(std::string_view name, std::string_view value, UserArgument& argument) {
    if (argument.kind != Kind::map) refuse("only a tensor map has the option ", name);
    if (name == "tile") {
      for (const std::string_view side : split(value, ',')) argument.tile.push_back(number(side, false));
      if (argument.tile.size() != argument.shape.size()) refuse("the tile needs a side for each axis");
    }
    if (name == "swizzle") {
      constexpr std::string_view spans[] = {"0", "32", "64", "128"};
      argument.map.swizzle = (16 << index_of("swizzle", value, spans)) / 32 * 32;
    }
    if (name == "multicast") argument.multicast = number(value, false);
    if (name == "internal_type") argument.map.internal_type = parse_dtype(value);
    argument.map.fill_nan |= name == "fill_nan";
    argument.map.rewritable |= name == "rewritable";
  }

  UserSignature& signature_;
  std::vector<std::pair<std::size_t, std::string_view>>
      bounds_;  // An argument's position, and the text of its `below`.
};

}  // namespace

void check_identifier(std::string_view what, std::string_view name) {
  if (name.empty() || name.size() > 64 || name[0] < 'a' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    refuse(what, ' ', quote(name), " should be a lower-case letter followed by letters, digits and _");
  }
}

std::vector<Parameter> UserSignature::parameters() const {
  using Takes = Parameter::Kind;
  // In the order of UserArgument::Kind.
  constexpr Takes kinds[] = {Takes::tensor, Takes::tensor_map, Takes::scalar, Takes::integer, Takes::lamport};
  std::vector<Parameter> list;
  list.reserve(arguments.size());
  for (const UserArgument& argument : arguments) {
    list.push_back({.name = argument.name,
                    .kind = kinds[static_cast<int>(argument.kind)],
                    .position = argument.kind == Kind::constant ? argument.type.field : argument.operand,
                    .optional = argument.is_given.field >= 0,
                    .scalar_type = argument.kind == Kind::scalar ? static_cast<DType>(argument.type.number) : DType{}});
  }
  return list;
}

UserSignature::UserSignature(std::string_view text) {
  Parser parser(*this);
  for (const std::string_view line : split(text, '\n')) {
    try {
      if (!trim(line).empty()) parser.parse(line);
    } catch (const Error& error) {
      refuse("in the argument ", quote(trim(line)), ": ", error.what());
    }
  }
  parser.finish();
  const auto count = [&](Field::Kind kind) { return std::ranges::count(fields, kind, &Field::kind); };
  const auto compiled = count(Field::Kind::dtype) + count(Field::Kind::integer);
  if (std::ranges::all_of(operands, &Operand::optional)) refuse("a template needs a tensor that is not optional");
  if (arguments.size() > RT_MAX_ARGUMENTS || std::ranges::count(arguments, Kind::map, &UserArgument::kind) > max_maps ||
      compiled + count(Field::Kind::size) > max_fields || compiled > max_compiled_fields) {
    refuse("a template has at most ", +RT_MAX_ARGUMENTS, " arguments, of which ", max_maps,
           " are tensor maps, and at most ", max_fields, " sizes, types and constants, of which at most ",
           max_compiled_fields, " are types and constants");
  }
}

}  // namespace rtk
