// Finding, describing and calling an op by its name, through the C ABI.
#include <rt/rtkernels.h>

#include <cfloat>
#include <cmath>

#include "api/process.h"
#include "support/allocations.h"
#include "support/array.h"
#include "support/named_values.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {
namespace {

using rt::detail::check;
using rt::detail::CTensor;

constexpr u32 argument_size = sizeof(rt_argument);

const rt_op* find(const std::string& name) {
  const rt_op* op = nullptr;
  check(rt_op_find(name.c_str(), &op));
  return op;
}

std::vector<std::string> listed_names() {
  std::vector<std::string> names;
  for (const rt_op* op = nullptr; check(rt_op_at(static_cast<int>(names.size()), &op)), op != nullptr;) {
    rt_op_description description{sizeof(description)};
    check(rt_op_describe(op, &description));
    EXPECT_EQ(find(names.emplace_back(description.name)), op);
  }
  return names;
}

/// As "x: tensor, out: written tensor, *, scale: real = 0".
std::string signature_of(const std::string& op) {
  constexpr std::string_view kinds[] = {"",       "tensor", "vectors", "tensor map", "integer",      "flag",  "real",
                                        "choice", "dtype",  "scalar",  "lamport",    "communicator", "matrix"};
  constexpr std::string_view accesses[] = {"", "written ", "updated ", "scratch "};
  std::vector<std::string> words;
  for (const rt_parameter& parameter : described_parameters(find(op))) {
    if (parameter.keyword != 0 && std::ranges::count(words, "*") == 0) words.emplace_back("*");
    std::string& word =
        words.emplace_back(cat(parameter.name, ": ", accesses[parameter.access], kinds[parameter.kind]));
    if (*parameter.choices != '\0') word += cat(" of ", parameter.choices);
    if (parameter.scalar_type != 0) word += cat(' ', static_cast<DType>(parameter.scalar_type));
    if (parameter.optional == 0) continue;
    word += parameter.kind <= RT_PARAMETER_TENSOR_MAP ? "?" : cat(" = ", static_cast<float>(parameter.default_value));
  }
  return join(words);
}

TEST(Generic, ListsTheBuiltInOpsFirstAndFindsEachByItsName) {
  const std::vector<std::string> names = listed_names();
  ASSERT_GE(names.size(), builtin_ops().size());
  for (std::size_t at = 0; const Op* op : builtin_ops()) EXPECT_EQ(names[at++], op->name);
  const rt_op* op = find("copy");
  check(rt_op_at(-1, &op));
  EXPECT_EQ(op, nullptr);
  EXPECT_TRUE(fails_with([] { find("transpos_copy"); }, {"invalid_argument", "did you mean 'transpose_copy'"}));
}

/// Later options may follow.
TEST(Generic, DescribesKindsAccessesAndDefaults) {
  const std::pair<const char*, const char*> beginnings[] = {
      {"reduce_into", "src: tensor, dst: updated tensor, op: choice of add min max"},
      {"grouped_transpose", "table: tensor, *, dtype: dtype, workspace: scratch tensor?"},
      {"hadamard_quantize",
       "x: tensor, q: written tensor, scales: written tensor?, *, width: integer, pre: vectors?, scale: real = 0, "
       "group: integer = 0, amax_floor: real = 0, pow2: flag = 0"},
      {"all_reduce_rmsnorm",
       "communicator: communicator, x: tensor, residual: updated tensor, weight: tensor, out: written tensor, *, "
       "eps: real = 1e-06, q: written tensor?, scales: written tensor?"}};
  for (const auto& [op, text] : beginnings) EXPECT_EQ(signature_of(op).substr(0, std::strlen(text)), text);
}

TEST(Generic, FillsOnlyAsMuchOfAStructAsTheCallerHas) {
  rt_parameter parameter{.struct_size = offsetof(rt_parameter, access), .access = 77};
  check(rt_op_parameter(find("copy"), 1, &parameter));
  EXPECT_STREQ(parameter.name, "dst");
  EXPECT_EQ(parameter.access, 77);
}

TEST(Generic, RefusesNullPointersAndIndicesOutOfRange) {
  const rt_op* op = find("copy");
  rt_op_description description{sizeof(description)};
  rt_parameter parameter{sizeof(parameter)};
  const auto refuses = [](rt_status status, std::string_view words) {
    return fails_with([&] { check(status); }, {"invalid_argument", words});
  };
  EXPECT_TRUE(refuses(rt_op_find(nullptr, &op), "name is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_find("copy", nullptr), "null pointer"));
  EXPECT_TRUE(refuses(rt_op_at(0, nullptr), "null pointer"));
  EXPECT_TRUE(refuses(rt_op_describe(nullptr, &description), "the op is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_describe(op, nullptr), "description is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_parameter(op, 0, nullptr), "parameter is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_parameter(op, 2, &parameter), "no parameter 2; it has 2"));
  EXPECT_TRUE(refuses(rt_op_parameter(op, -1, &parameter), "no parameter -1"));
  EXPECT_TRUE(refuses(rt_op_call(nullptr, nullptr, 0, nullptr), "the op is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_call(op, nullptr, 2, nullptr), "arguments is a null pointer"));
  EXPECT_TRUE(refuses(rt_op_call(op, nullptr, -1, nullptr), "it was given -1 arguments"));
}

/// A good call of an op, to spoil. Its tensors have no memory, and the runtime is frozen, so nothing runs.
class BadGenericArguments : public testing::TestWithParam<const Op*> {
 protected:
  void SetUp() override {
    if (op.is_collective) communicator.emplace(rt::CommunicatorOptions{});
    values.emplace(unbacked_call(small_sample(op, op.samples().front()), Device::cuda(max_devices - 1)),
                   communicator ? &*communicator : nullptr);
    call.emplace(std::string(op.name), *values, GenericCall::Style::full);
    rt::freeze();
  }

  void TearDown() override { rt::unfreeze(); }

  std::string error_with(std::size_t at, const rt_argument& argument) {
    const rt_argument good = std::exchange(call->arguments[at], argument);
    std::string error = error_of(std::cref(*call));
    call->arguments[at] = good;
    return error;
  }

  testing::AssertionResult refuses(std::size_t at, const rt_argument& argument, std::string_view words) {
    const std::string error = error_with(at, argument);
    if (error.starts_with(cat("invalid_argument: ", op.name, ": ")) && error.find(words) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "for " << op.parameters()[at].name << ", no '" << words << "' in: " << error;
  }

  const Op& op = *GetParam();
  std::optional<rt::Communicator> communicator;
  std::optional<NamedValues> values;
  std::optional<GenericCall> call;
};

TEST_P(BadGenericArguments, OfTheWrongKindAreRefusedByName) {
  using Kind = Parameter::Kind;
  const Tensor any{nullptr, DType::f32, {0}, Device::cpu()};
  const CTensor tensor(any);
  const rt_tensor_map_options map{sizeof(map)};
  const i64 zero = 0;
  const std::pair<rt_argument, std::set<Kind>> takers[] = {
      {{.struct_size = argument_size, .tensor = tensor}, {Kind::tensor, Kind::vectors}},
      {{.struct_size = argument_size, .tensor = tensor, .second_tensor = tensor}, {Kind::vectors}},
      {{.struct_size = argument_size, .tensor = tensor, .map = &map}, {}},
      {{.struct_size = argument_size, .map = &map}, {}},
      {{argument_size, RT_I64, &zero}, {Kind::integer, Kind::flag, Kind::choice, Kind::dtype}},
      {{argument_size, RT_F64, &zero}, {Kind::real}},
      {{argument_size, RT_F64, nullptr}, {}},
      {{argument_size, RT_F16, &zero}, {}},
      {{argument_size, RT_TEXT, "add"}, {Kind::choice, Kind::dtype, Kind::matrix}},
      {{argument_size, RT_LAMPORT_VIEW, &zero}, {}}};
  for (std::size_t at = 0; const Parameter& parameter : op.parameters()) {
    for (const auto& [argument, kinds] : takers) {
      if (kinds.contains(parameter.kind)) continue;
      EXPECT_TRUE(refuses(at, argument, parameter.name + " should be "));
    }
    if (!parameter.optional) {
      EXPECT_TRUE(refuses(at, {argument_size}, parameter.name + " is missing"));
    }
    ++at;
  }
}

TEST_P(BadGenericArguments, TooManyOrTooFewAreRefusedWithTheParametersNames) {
  const std::size_t count = op.parameters().size();
  const std::string takes = cat("it takes ", count, " (", op.parameters().front().name);
  call->arguments.push_back({argument_size});
  EXPECT_TRUE(fails_with(std::cref(*call), {cat("it was given ", count + 1), takes}));
  call->arguments.clear();
  EXPECT_TRUE(fails_with(std::cref(*call), {"it was given 0", takes}));
}

TEST_P(BadGenericArguments, ValuesThatTheirFieldCannotHoldAreRefused) {
  using Kind = Parameter::Kind;
  const i64 negative = -1, wraps_to_one = (i64{1} << 32) + 1;
  const double tiny = 1e-60, huge = 1e39, small = FLT_TRUE_MIN, large = FLT_MAX;
  for (std::size_t at = 0; at < op.parameters().size(); ++at) {
    const Parameter& parameter = op.parameters()[at];
    if (parameter.kind == Kind::real) {
      EXPECT_TRUE(refuses(at, {argument_size, RT_F64, &tiny}, parameter.name + " is too small for an f32"));
      EXPECT_TRUE(refuses(at, {argument_size, RT_F64, &huge}, parameter.name + " is too large for an f32"));
      EXPECT_FALSE(refuses(at, {argument_size, RT_F64, &small}, "for an f32"));
      EXPECT_FALSE(refuses(at, {argument_size, RT_F64, &large}, "for an f32"));
    } else if (parameter.is_field() && parameter.kind != Kind::flag && parameter.kind != Kind::matrix) {
      EXPECT_TRUE(refuses(at, {argument_size, RT_I64, &negative}, parameter.name + " is -1"));
      EXPECT_TRUE(refuses(at, {argument_size, RT_I64, &wraps_to_one}, parameter.name + " is 4294967297"));
    }
    if (parameter.kind == Kind::choice || parameter.kind == Kind::dtype || parameter.kind == Kind::matrix) {
      EXPECT_TRUE(refuses(at, {argument_size, RT_TEXT, "nonsense"}, "'nonsense'"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, BadGenericArguments, testing::ValuesIn(builtin_ops()),
                         [](const auto& about) { return std::string(about.param->name); });

TEST(Generic, ListsDescribesAndCallsAUsersTemplate) {
  const rt::Template typed({.name = "affine",
                            .cpu_source = R"(
                              namespace rt::device {
                              template <typename Spec>
                              RT_FN void affine(const typename Spec::Params& p, i64 task) {
                                p.y[task] = p.x[task] * Spec::times + p.offset;
                              }
                              })",
                            .arguments = {"x: in f32[n]", "offset: f32", "y: out f32[n]", "times: const"},
                            .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["n"]}; }});
  EXPECT_EQ(listed_names().back(), "user.affine");
  EXPECT_EQ(signature_of("user.affine"), "x: tensor, offset: scalar f32, y: written tensor, times: integer");

  Executor& cpu = engine().executor(Device::cpu());
  const Array x(cpu, DType::f32, {5});
  Array y(cpu, DType::f32, {5}, 2), expected(cpu, DType::f32, {5}, 3);
  const float offset = 0.5F;
  const int times = 4;
  typed.launch({x.tensor, offset, expected.tensor, times});

  const rt_op* const op = find("user.affine");
  const CTensor c_x(x), c_y(y);
  rt_argument arguments[] = {{.struct_size = argument_size, .tensor = c_x},
                             {argument_size, RT_F32, &offset},
                             {.struct_size = argument_size, .tensor = c_y},
                             {argument_size, RT_I32, &times}};
  const long warm = allocations;
  check(rt_op_call(op, arguments, 4, nullptr));
  EXPECT_EQ(allocations, warm);
  EXPECT_EQ(y.download().bytes, expected.download().bytes);
  EXPECT_EQ(y[4], static_cast<float>(x[4]) * times + offset);

  EXPECT_TRUE(fails_with([&] { check(rt_op_call(op, arguments, 3, nullptr)); }, {"it takes 4 (x, offset, y, times)"}));
  arguments[1] = arguments[3];
  EXPECT_TRUE(fails_with([&] { check(rt_op_call(op, arguments, 4, nullptr)); }, {"offset is i32", "should be f32"}));
}

}  // namespace
}  // namespace test
