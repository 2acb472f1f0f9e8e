// A router's text.
#include "ops/route/op.h"

namespace rtk::route {
namespace {

using rows::WordSpan;

const RouteOp& shared_op(const rows::RowOp* recipe) {
  return rows::made_once<RouteOp>(cat("route ", address_of(recipe)), [&] {
    return std::make_unique<RouteOp>(recipe != nullptr ? std::optional(rows::RowRecipe{recipe, recipe}) : std::nullopt);
  });
}

/// Those of the router, and those of its recipe if it has one.
std::vector<WordSpan> parts_of(WordSpan words) {
  std::vector<WordSpan> parts = rows::split_at_semicolons(words.subspan(1));
  if (parts.size() > 2) refuse("route: it takes one recipe, after one ;");
  if (std::ranges::count(parts[0], "|") > 0) refuse("route: it is no stage; put a ; between it and its recipe");
  return parts;
}

/// Returns the options that were given, in their canonical spelling.
std::string read_fields(const RouteOp& op, WordSpan words, bool is_problem, Problem& problem) {
  const std::span<const Field> fields = op.own_fields().first(is_problem ? op.own_fields().size() : op.dtype.at);
  std::vector<std::string_view> names;
  for (int at = 0; const Field& field : op.own_fields()) problem[at++] = field.fallback;
  for (const Field& field : fields) names.push_back(field.name);
  std::vector<bool> given(fields.size());
  rows::Words others;
  try {
    for (const std::string& word : words) {
      const auto [name, value] = split_assignment(word);
      // The experts' layout and the tensors' have no value in common.
      const bool is_of_tensors = name != "layout" || value == "dense" || value == "unaligned" || value == "strided";
      if (is_problem && is_layout_or_config(name) && is_of_tensors) {
        others.push_back(word);
        continue;
      }
      const int at = index_of("option", name, names);
      if (given[at]) refuse(name, " is given twice");
      given[at] = true;
      problem[at] = parse_value(fields[at], value);
    }
    read_layout_and_config(others, problem);
  } catch (const Error& error) {
    op.refuse(error.what());
  }
  std::string spelt;
  for (int at = 0; at < std::ssize(fields); ++at) {
    if (problem[at] == Field::unset && at != op.m.at) op.refuse(names[at], " is missing");
    if (given[at]) spelt += cat(' ', names[at], '=', value_text(problem, at));
  }
  return spelt;
}

}  // namespace

const Op& route_recipe(WordSpan words) {
  const std::vector<WordSpan> parts = parts_of(words);
  const auto recipe = parts.size() == 2 ? std::optional(rows::row_recipe(parts[1])) : std::nullopt;
  const RouteOp& shared = shared_op(recipe ? recipe->shared : nullptr);
  Problem options{&shared};
  const std::string text =
      cat("route", read_fields(shared, parts[0], false, options), recipe ? cat(" ; ", recipe->own->text()) : "");
  if (recipe && shared.recipe) {
    Problem own = recipe->own->defaults();
    shared.settle(options, own);
    shared.recipe->put(own, options);
  }
  shared.dtype.set(options, as_field(DType::f32));  // Any will do for checking the options.
  shared.check(options);
  return rows::made_once<RouteOp>(text, [&] {
    auto op = std::make_unique<RouteOp>(recipe);
    op->fix_options(options, text);
    return op;
  });
}

Problem route_problem(WordSpan words) {
  const std::vector<WordSpan> parts = parts_of(words);
  Problem own = parts.size() == 2 ? rows::row_problem(parts[1]) : Problem{};
  const RouteOp& op = shared_op(static_cast<const rows::RowOp*>(own.op));
  Problem problem{&op};
  read_fields(op, parts[0], true, problem);
  if (op.recipe) {
    const rows::Declarations& declared = op.recipe->op().declared;
    if (declared.n.of(own) == Field::unset || declared.m.of(own) != Field::unset || declared.heads.of(own) > 1 ||
        declared.is_counted.is_set(own))
      op.refuse("its recipe should have n, and no heads or counts; m goes before the ;");
    declared.heads.set(own, 1);
    op.settle(problem, own);
    op.recipe->op().make_options_canonical(own);
    op.recipe->put(own, problem);
    rows::take_layout_and_config(own, problem);
  }
  op.check(problem);
  op.make_canonical(problem);
  return problem;
}

void RouteOp::append_fields(std::string& out, const Problem& problem) const {
  out += name;
  for (int at = 0; at < std::ssize(own_fields()); ++at) append_field(out, problem, at);
  if (!recipe) return;
  out += " ; ";
  recipe->op().append_fields(out, recipe->problem(problem, Field::unset));
}

}  // namespace rtk::route
