#include "ops/rows/recipe.h"

#include <map>
#include <mutex>

#include "base/fork_gate.h"
#include "ops/route/op.h"
#include "ops/rows/branches.h"
#include "ops/rows/expression.h"
#include "ops/rows/servers.h"

namespace rtk::rows {
namespace {

struct Step {
  std::string_view stage;
  Words words;  // Each is name=value.
};

std::vector<std::string_view> stage_names() {
  std::vector<std::string_view> names;
  for (const StageEntry& entry : stage_table) {
    if (std::ranges::count(names, entry.name) == 0) names.push_back(entry.name);
  }
  return names;
}

/// Options that are spelt out win over those of the name.
void expand_like(Words& words) {
  const auto like = std::ranges::find(words, "like", name_in);
  if (like == words.end() || *like == "like") return;
  std::vector<std::string_view> names;
  for (const ServersQuantizer& known : servers_quantizers) names.push_back(known.name);
  const int found = index_of("value of like", std::string_view(*like).substr(like->find('=') + 1), names);
  words.erase(like);
  if (std::ranges::count(words, "like", name_in) > 0) refuse("like is given twice");
  for (const std::string_view word : split(servers_quantizers[found].options, ' ')) {
    if (std::ranges::count(words, name_in(word), name_in) == 0) words.emplace_back(word);
  }
}

std::vector<Step> steps_of(const Words& words) {
  const std::vector<std::string_view> names = stage_names();
  if (words.empty()) refuse("the recipe is empty; it should begin with a stage (one of: ", join(names), ')');
  if (std::ranges::count(words, ";") > 0)
    refuse("; separates branches, each of which begins with its name, as in 'key: rope'");
  std::vector<Step> steps;
  for (auto word = words.begin();; ++word) {
    if (word == words.end() || *word == "|")
      refuse("a stage is missing ", steps.empty() ? "before the first |" : cat("after '", steps.back().stage, " |'"));
    const auto end = std::find(word, words.end(), "|");
    Step& step = steps.emplace_back(Step{names[index_of("stage", *word, names)], {word + 1, end}});
    for (const std::string& own : step.words) {
      if (std::ranges::count(names, own) > 0)
        refuse(step.stage, ": ", quote(own), " is a stage; there should be a | before it");
    }
    if (step.stage == "quantize") expand_like(step.words);
    if ((word = end) == words.end()) break;
  }
  const auto writes = [](const Step& step) { return step.stage == "store" || step.stage == "quantize"; };
  if (std::ranges::none_of(steps, writes)) steps.push_back({"store", {}});
  return steps;
}

StageSet stages_of(const std::vector<Step>& steps) {
  StageSet stages = 0;
  const StageEntry* next = std::begin(stage_table);
  for (const Step& step : steps) {
    if (std::ranges::count(steps, step.stage, &Step::stage) > 1)
      refuse(step.stage, " is given twice; a recipe has each stage at most once");
    next = std::ranges::find(next, std::end(stage_table), step.stage, &StageEntry::name);
    if (next == std::end(stage_table)) {
      refuse(step.stage, " cannot come after ", (&step)[-1].stage, "; the order is ", join(stage_names(), " | "),
             ", but store may also follow rotate");
    }
    stages |= bit_of(next->make);
  }
  if (steps.front().stage == "gather" && steps[1].stage == "combine")
    refuse("combine cannot follow gather; it takes rows itself");
  if (steps.back().stage == "store") return (stages & ~bit_of(make_early_store)) | bit_of(make_store);
  if (steps.back().stage != "quantize")
    refuse("the result of ", steps.back().stage, " would go nowhere; end the recipe with store or quantize");
  return stages;
}

/// A map's expression names its tensors, so it is needed before the op can be made.
const Expression* expression_in(const std::vector<Step>& steps) {
  const auto map = std::ranges::find(steps, "map", &Step::stage);
  if (map == steps.end()) return nullptr;
  const auto f = std::ranges::find(map->words, "f", name_in);
  try {
    if (f == map->words.end()) refuse("f is missing; it is an expression of v, such as f=\"v * 2\"");
    return &Expression::parse(split_assignment(*f).second);
  } catch (const Error& error) {
    refuse("map: ", error.what());
  }
}

/// The one op for a list of stages.
const RowOp& op_of(const std::vector<Step>& steps) {
  RowOpDefinition definition{.name = {}, .stages = stages_of(steps), .expression = expression_in(steps)};
  std::vector<std::string_view> names;
  for (const StageEntry& entry : stage_table) {
    if ((definition.stages & bit_of(entry.make)) != 0) names.push_back(entry.name);
  }
  definition.name = join(names, " | ");
  return made_once<RowOp>(cat("stages ", definition.stages, ' ', address_of(definition.expression)), [&] {
    auto op = std::make_unique<RowOp>(definition);
    for (const RowOp* named : named_row_ops()) op->defer_to(*named);
    return op;
  });
}

/// The field that a word after `stage` sets. In problem text, what follows from the tensors may come after any stage,
/// and so may the layout and the config, for which this is -1.
int field_of(const RowOp& op, std::string_view stage, std::string_view name, bool is_problem) {
  std::vector<std::string_view> options;
  if (stage == "quantize") options.emplace_back("like");
  int elsewhere = -1;
  for (int at = 0; at < std::ssize(op.fields); ++at) {
    const Declarations::Origin& origin = op.declared.origins()[at];
    const bool is_own = origin.stage == stage && !origin.is_inferred;
    if (is_own) options.push_back(op.fields[at].name);
    if (op.fields[at].name != name) continue;
    if (is_own || (origin.is_inferred && is_problem)) return at;
    elsewhere = at;
  }
  const bool is_tensor = std::ranges::count(op.parameters(), name, &Parameter::name) > 0;
  if (is_tensor && !is_problem) refuse(name, " is a tensor; pass it to the call");
  if (name == "dtype" && std::ranges::count(options, "to") > 0)
    refuse("dtype is the type of x, which follows from the tensors; the option for the output's type is 'to'");
  if (elsewhere >= 0) {
    const Declarations::Origin& origin = op.declared.origins()[elsewhere];
    refuse(name, origin.is_inferred ? " follows from the tensors; only a manifest's line has it"
                                    : cat(" is an option of ", origin.stage, "; put it after that stage"));
  }
  if (is_problem && is_layout_or_config(name)) return -1;
  if (options.empty()) refuse("unknown option ", quote(name), "; this stage has none");
  refuse_unknown("option", name, options);
}

/// Returns which fields were given.
std::vector<bool> read_steps(const RowOp& op, const std::vector<Step>& steps, bool is_problem, Problem& problem) {
  std::vector<bool> given(op.fields.size());
  Words others;
  for (int at = 0; const Field& field : op.fields)
    problem[at++] = field.kind == Field::Kind::size ? Field::unset : field.fallback;
  for (const Step& step : steps) {
    try {
      for (const std::string& word : step.words) {
        const auto [name, value] = split_assignment(word);
        const int at = field_of(op, step.stage, name, is_problem);
        if (at < 0) {
          others.push_back(word);
          continue;
        }
        if (given[at]) refuse(name, " is given twice");
        given[at] = true;
        problem[at] = parse_value(op.fields[at], value);
      }
    } catch (const Error& error) {
      refuse(step.stage, ": ", error.what());
    }
  }
  for (int at = 0; at < std::ssize(op.fields); ++at) {
    const Field& field = op.fields[at];
    const Declarations::Origin& origin = op.declared.origins()[at];
    if (problem[at] != Field::unset || field.kind == Field::Kind::size) continue;
    if (is_problem || !origin.is_inferred) {
      refuse(origin.stage.empty() ? op.name : origin.stage, ": ", field.name, " is missing",
             field.choices.empty() ? "" : cat(" (one of: ", join(field.choices), ')'));
    }
    // It follows from the tensors, and any value will do for checking the options.
    problem[at] = field.kind == Field::Kind::dtype ? as_field(DType::f32) : 2;
  }
  read_layout_and_config(others, problem);
  op.check(problem);
  return given;
}

class RecipeGrammar final : public Grammar {
 public:
  /// Three stages are named calls too, and the same text means the same in both.
  bool claims(std::span<const std::string> words, bool names_an_op) const override {
    const auto is_only_in_recipes = [](std::string_view word) {
      constexpr std::string_view names[] = {"to",     "like",         "static_scale", "scatter",
                                            "counts", "weight_shape", "scale_shape",  "static"};
      return std::ranges::count(names, name_in(word)) > 0;
    };
    const auto is_stage = [](std::string_view word) {
      return std::ranges::count(stage_table, word, &StageEntry::name) > 0;
    };
    if (std::ranges::count(words, "|") > 0 || has_branches(words) || words.front() == "route") return true;
    return is_stage(words.front()) && (!names_an_op || std::ranges::any_of(words, is_only_in_recipes) ||
                                       std::ranges::any_of(words.subspan(1), is_stage));
  }

  Problem parse(std::span<const std::string> words) const override {
    if (has_branches(words)) return branches_problem(words);
    if (words.front() == "route") return route::route_problem(words);
    Problem problem = row_problem(words);
    problem.op->make_canonical(problem);
    return problem;
  }
};

}  // namespace

const Op& made_once(const std::string& key, const std::function<std::unique_ptr<Op>()>& make) {
  static auto& mutex = *new std::recursive_mutex;
  static auto& ops = *new std::map<std::string, std::unique_ptr<Op>>;
  const NoFork no_fork;
  const std::scoped_lock lock(mutex);
  if (const auto found = ops.find(key); found != ops.end()) return *found->second;
  return *ops.emplace(key, make()).first->second;
}

Problem row_problem(WordSpan words) {
  const std::vector<Step> steps = steps_of({words.begin(), words.end()});
  const RowOp& op = op_of(steps);
  Problem problem{&op};
  read_steps(op, steps, true, problem);
  op.make_options_canonical(problem);
  return problem;
}

RowRecipe row_recipe(WordSpan words) {
  const std::vector<Step> steps = steps_of({words.begin(), words.end()});
  const RowOp& shared = op_of(steps);
  Problem options{&shared};
  const std::vector<bool> given = read_steps(shared, steps, false, options);

  std::string spelt;
  bool has_block_format = false, has_layout = false;
  for (const Step& step : steps) {
    spelt += cat(spelt.empty() ? "" : " | ", step.stage);
    for (int at = 0; at < std::ssize(shared.fields); ++at) {
      if (!given[at] || shared.declared.origins()[at].stage != step.stage) continue;
      const std::string word = cat(shared.fields[at].name, '=', value_text(options, at));
      has_block_format |= word.starts_with("format=") && word != "format=none" && word != "format=int4";
      has_layout |= word.starts_with("scale_layout=");
      spelt += ' ' + word;
    }
  }

  const auto make = [&] {
    auto op = std::make_unique<RowOp>(shared.definition);
    op->fix_options(options, spelt, has_layout || !has_block_format);
    for (const RowOp* named : named_row_ops()) op->defer_to(*named);
    op->defer_to(shared);
    return op;
  };
  return {&made_once<RowOp>("text " + spelt, make), &shared};
}

const Op& recipe_op(std::string_view text) {
  const Words words = words_of(text);
  if (has_branches(words)) return branches_recipe(words);
  if (!words.empty() && words.front() == "route") return route::route_recipe(words);
  return *row_recipe(words).own;
}

const Grammar& recipe_grammar() {
  static const auto& grammar = *new RecipeGrammar;
  return grammar;
}

}  // namespace rtk::rows
