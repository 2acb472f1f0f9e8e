#include "ops/rows/branches.h"

#include "ops/rows/branches_op.h"
#include "rows/branches.h"

namespace rtk::rows {
namespace {

/// Calls `read(name, words)` for each branch.
template <typename Read>
void read_branches(WordSpan words, const Read& read) {
  const std::vector<WordSpan> branches = split_at_semicolons(words);
  if (std::ssize(branches) > device::most_branches)
    refuse("there are ", branches.size(), " branches; the limit is ", device::most_branches);
  std::vector<std::string_view> names;
  for (const WordSpan branch : branches) {
    if (!has_branches(branch))
      refuse("each branch should begin with its name and a colon, as in 'key: rope style=neox'");
    const std::string& name = branch[0];
    if (name[0] < 'a' || name[0] > 'z' ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
      refuse("a branch is named ", quote(name), "; a name should be a letter, and then letters, digits and _");
    if (std::ranges::count(names, name) > 0) refuse("two branches are named ", name);
    names.push_back(name);
    try {
      read(name, branch.subspan(2));
    } catch (const Error& error) {
      fail(error.kind(), name, ": ", error.what());
    }
  }
}

const BranchesOp& op_of(const std::vector<NamedRecipe>& recipes, const BranchesOp* shared) {
  std::string key = "branches";
  for (const auto& [name, recipe] : recipes) key += cat(' ', name, ' ', address_of(recipe.own));
  return made_once<BranchesOp>(key, [&] { return std::make_unique<BranchesOp>(recipes, shared); });
}

}  // namespace

const Op& branches_recipe(WordSpan words) {
  std::vector<NamedRecipe> own, shared;
  read_branches(words, [&](const std::string& name, WordSpan stages) {
    const RowRecipe recipe = row_recipe(stages);
    own.push_back({name, recipe});
    shared.push_back({name, {recipe.shared, recipe.shared}});
  });
  return op_of(own, &op_of(shared, nullptr));
}

Problem branches_problem(WordSpan words) {
  std::vector<NamedRecipe> recipes;
  std::vector<Problem> problems;
  i64 tokens = Field::unset;
  read_branches(words, [&](const std::string& name, WordSpan stages) {
    Problem& own = problems.emplace_back(row_problem(stages));
    const auto* const op = static_cast<const RowOp*>(own.op);
    const Declarations& declared = op->declared;
    if (declared.n.of(own) == Field::unset) refuse("n is missing; in a line with branches only m may be left open");
    if (declared.heads.of(own) == Field::unset) declared.heads.set(own, 1);
    if (const i64 m = declared.m.of(own); m != Field::unset && std::exchange(tokens, m) != Field::unset)
      refuse("m is given twice; the branches share it");
    recipes.push_back({name, {op, op}});
  });
  const BranchesOp& op = op_of(recipes, nullptr);
  Problem problem{&op};
  op.m.set(problem, tokens);
  for (std::size_t at = 0; at < problems.size(); ++at) {
    op.parts[at].put(problems[at], problem);
    take_layout_and_config(problems[at], problem);
  }
  return problem;
}

}  // namespace rtk::rows
