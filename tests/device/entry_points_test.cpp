// Every op's C entry point and C++ wrapper, which are written by hand, against its description and the generic call.
#include <rt/rtkernels.h>

#include "api/process.h"
#include "support/allocations.h"
#include "support/rig.h"
#include "support/sample_problems.h"
#include "support/typed_calls.h"

namespace test {
namespace {

using Style = GenericCall::Style;

/// Values to try for an option. The op refuses some. Each real field gets its own, so that a swap shows.
std::vector<i64> values_to_try(const Field& field, int position) {
  std::vector<i64> values;
  switch (field.kind) {
    case Field::Kind::size: break;
    case Field::Kind::integer: return {32, 64};
    case Field::Kind::flag: return {0, 1};
    case Field::Kind::real: return {as_field(0.25F * static_cast<float>(position + 1))};
    case Field::Kind::dtype: return {as_field(DType::f16), as_field(DType::e5m2)};
    case Field::Kind::dtypes: return {as_field(DType::f32, DType::f16)};
    case Field::Kind::named: return {SignMatrix::parse("1:8").id, SignMatrix::parse("4:1247").id};
    case Field::Kind::choice:
      while (values.size() < field.choices.size()) values.push_back(std::ssize(values));
  }
  return values;
}

/// The op's samples, made small, and each of them with one option changed. Some options need a format too.
std::vector<Problem> problems_of(const Op& op) {
  std::vector<Problem> problems;
  for (const std::string& sample : op.samples()) problems.push_back(small_sample(op, sample));
  error_of([&] { problems.push_back(parse(cat(op.name, " dtype=f16 m=3 n=64 format=mxfp8")).closed()); });
  error_of([&] {
    problems.push_back(parse(cat(op.name, " dtype=f16 m=3 heads=2 n=64 format=mxfp8 scale_layout=swizzled")).closed());
  });
  error_of([&] {
    problems.push_back(parse(cat(op.name, " dtype=f16 m=3 n=64 width=2 format=mxfp8 scale_layout=swizzled")).closed());
  });
  for (const Problem& sample : std::vector(problems)) {
    for (int at = 0; at < std::ssize(op.fields); ++at) {
      for (const i64 value : values_to_try(op.fields[at], at)) {
        Problem changed = sample;
        changed[at] = value;
        error_of([&] { problems.push_back(parse(cat(op.round_up_sizes(changed))).closed()); });
      }
    }
  }
  std::erase_if(problems, [&](const Problem& problem) {
    return error_of([&] { op.check_spelt_out(op.arrange(problem)); }) != "no error";  // Only text may be so.
  });
  return problems;
}

/// The names of the values that a problem's call cannot do without.
std::set<std::string> needed_by(const Problem& problem) {
  NamedValues values(problem.op->arrange(problem)), defaults({problem.op->defaults()});
  std::set<std::string> names;
  for (const std::string& name : value_names(*problem.op)) {
    const NamedValue value = values[name];
    if (value.c_tensor != nullptr || value.field != defaults[name].field || name == "communicator") names.insert(name);
  }
  return names;
}

/// The problem of an arranged call, without what only says which data to make up.
Problem as_a_caller_gives_it(Call call) {
  const Op& op = *call.options.op;
  for (int at = 0; at < std::ssize(op.fields); ++at) {
    if (op.fields[at].kind == Field::Kind::size || !op.shows_in_call(at)) call.options[at] = op.defaults()[at];
  }
  return validate(call);
}

class EntryPoints : public testing::TestWithParam<const Op*> {
 protected:
  using Way = std::function<void(NamedValues&)>;

  void SetUp() override {
    ASSERT_TRUE(typed_calls.contains(name)) << "tests/support/typed_calls.cpp has no entry for " << name;
    const TypedCalls& typed = typed_calls.at(name);
    ways = {{"C", [&](NamedValues& values) { rt::detail::check(typed.c(values)); }},
            {"C++", typed.cpp},
            {"generic, in full", [&](NamedValues& values) { GenericCall(name, values, Style::full)(); }},
            {"generic, in brief", [&](NamedValues& values) { GenericCall(name, values, Style::brief)(); }}};
    if (op.is_collective) communicator.emplace(rt::CommunicatorOptions{.capacity = 1 << 16});
  }

  void TearDown() override { rt::unfreeze(); }

  NamedValues values_of(const Call& call) { return NamedValues(call, communicator ? &*communicator : nullptr); }

  const Op& op = *GetParam();
  const std::string name{op.name};
  std::map<std::string, Way> ways;
  std::optional<rt::Communicator> communicator;
};

/// Each problem costs a compile, so only those run that need a parameter which no earlier one did.
TEST_P(EntryPoints, PassEveryParameterAndGiveTheReferencesBytes) {
  std::set<std::string> tested;
  for (const Problem& problem : problems_of(op)) {
    const std::size_t before = tested.size();
    tested.merge(needed_by(problem));
    if (tested.size() == before) continue;
    Trial trial(engine().executor(Device::cpu()), Placement(problem), 1, Fill::ordinary);
    for (const auto& [way, call] : ways) {
      SCOPED_TRACE(cat(problem, ", from ", way));
      trial.reset();
      NamedValues values = values_of(trial.call());
      call(values);
      EXPECT_EQ(trial.mismatch().value_or(""), "");
      EXPECT_EQ(join(values.unread()), "") << "these are not passed";
    }
  }
  for (const std::string& value : value_names(op)) EXPECT_TRUE(tested.contains(value)) << "no sample has " << value;
}

TEST_P(EntryPoints, AWarmGenericCallAllocatesNothing) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "allocations are not counted under a sanitizer";
#endif
  Trial trial(engine().executor(Device::cpu()), Placement(problems_of(op).front()), 1, Fill::ordinary);
  for (const Style style : {Style::full, Style::brief}) {
    const long at_start = allocations;
    NamedValues values = values_of(trial.call());
    const GenericCall call(name, values, style);
    call();
    const long warm = allocations;
    ASSERT_GT(warm, at_start) << "allocations are not being counted";
    call();
    EXPECT_EQ(allocations, warm);
  }
}

/// A communicator has all its kernels, so a frozen runtime refuses no collective.
class EntryPointsOfTheEngine : public EntryPoints {};

/// A frozen runtime spells out the problem of a call on a device that it has never used.
TEST_P(EntryPointsOfTheEngine, GiveTheSameProblemWhateverTheOptions) {
  rt::freeze();
  for (Problem problem : problems_of(op)) {
    problem.config.num_warps = 2;
    const Call arranged = unbacked_call(problem, Device::cuda(max_devices - 1));
    for (const auto& [way, call] : ways) {
      NamedValues values = values_of(arranged);
      const std::string error = error_of([&values, &call = call] { call(values); });
      const std::string line = cat("manifest: ", as_a_caller_gives_it(arranged));
      EXPECT_TRUE(error.ends_with(line)) << "from " << way << ":\n" << error << "\nshould end with " << line;
    }
  }
}

std::vector<const Op*> ops_of_the_engine() {
  std::vector<const Op*> ops = builtin_ops();
  std::erase_if(ops, std::mem_fn(&Op::is_collective));
  return ops;
}

const auto op_name = [](const auto& about) { return std::string(about.param->name); };
INSTANTIATE_TEST_SUITE_P(, EntryPoints, testing::ValuesIn(builtin_ops()), op_name);
INSTANTIATE_TEST_SUITE_P(, EntryPointsOfTheEngine, testing::ValuesIn(ops_of_the_engine()), op_name);

}  // namespace
}  // namespace test
