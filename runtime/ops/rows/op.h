// The row op: any list of stages, as one kernel. Each recipe is one of these, and so is each named call.
//
// Calls that mean the same must share their kernels and tuning records. So a problem of a recipe becomes, once it is
// canonical, that of a named call if one can express it, and otherwise that of the one op for its list of stages.
#pragma once

#include "ops/rows/schedule/launch.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

struct RowOpDefinition {
  std::string name;
  StageSet stages;
  StageSet optional = 0;  // A named call may run without these.
  Spelling spelling{};
  std::vector<std::string> samples{};
  const Expression* expression = nullptr;
};

/// A recipe has a launch to itself, or is one of its branches, or follows a router in it.
enum class Role : u8 { alone, branch, routed };

/// What a launch needs to know of its kernel. A recipe may launch one that a named call has made.
struct RowNotes {
  Grid grid;
  StageSet stages;
  bool has_column_strides;
};

/// All of a kernel but its entry point.
struct RowKernel {
  Spec spec;
  std::string name;
  Config config;
  BlockShape block;
  RowNotes notes;
  Cost cost;
  bool reads_indices;
};

/// A base, so that it exists before the Op that points into it.
struct DeclaredStages {
  struct Member {
    StageSet bit;
    const StageEntry* entry;
    Option is_present;
    std::size_t traits_bytes;
    std::unique_ptr<Stage> stage;
    Declarations::Tensors tensors;
  };

  explicit DeclaredStages(RowOpDefinition given);

  RowOpDefinition definition;
  Declarations declared;
  std::vector<Member> members;
};

class RowOp final : public DeclaredStages, public Op {
 public:
  explicit RowOp(RowOpDefinition given);

  /// Adds an op that its canonical problems may become. The first that can express one is taken. One that cannot run
  /// these stages is left out.
  void defer_to(const RowOp& other);

  /// Makes it a recipe, whose calls have these options. `allocates_scales` is false if their layout is left open.
  void fix_options(const Problem& options, std::string text, bool allocates_scales);

  bool reads_by_index() const {
    constexpr StageSet either = bit_of(make_gather) | bit_of(make_combine);
    return (definition.stages & either) != 0;
  }

  /// As "rotate.width". One that the op lacks is 0.
  Option option(std::string_view key) const;

  // ---- For an op that has this one as a part. Its problems stay this op's, and never become a named call's.

  void make_options_canonical(Problem& problem) const;
  Variant classify(const Problem& problem, const Target& target, Role role) const;
  Variant general(const Problem& problem, Role role) const;
  static bool gains_from_size(const Variant& variant);
  static Variant with_size(const Variant& variant, int n);
  RowKernel kernel(const Variant& variant, const Config& config, const Target& target) const;
  void plan(const Call& call, const RowNotes& notes, const Kernel& kernel, const Target& target, int max_sms,
            Plan& plan) const;

  std::string_view text() const override { return text_.empty() ? name : text_; }
  void append_fields(std::string& out, const Problem& problem) const override;

  Problem describe(const Call& call) const override;
  void check(const Problem& problem) const override;
  void check_spelt_out(const Call& call) const override;
  void make_canonical(Problem& problem) const override;
  bool shows_in_call(int field) const override;
  Variant classify(const Problem& problem, const Target& target) const override {
    return classify(problem, target, Role::alone);
  }
  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override;
  bool serves(const Variant& variant, const Problem& problem, const Target& target) const override;
  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    this->plan(call, kernel.notes.as<RowNotes>(), kernel, target, max_sms, plan);
  }
  rt::TensorLayout layout_of_output(const Call& call, int operand, DType wanted) const override;

  Variant general(const Problem& problem, const Target& /*target*/) const override {
    return general(problem, Role::alone);
  }
  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override;
  std::vector<Config> candidates(const Variant& variant, const Target& target) const override;
  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override;

  Call arrange(const Problem& problem) const override;
  bool interleaves(const Problem& problem) const override { return cost_of(problem).interleaved; }
  bool takes_any_strides(const Problem& problem, int operand) const override;
  void fill_indices(const Call& on_host) const override;
  Problem round_up_sizes(const Problem& problem) const override;
  void reference(const Call& call) const override;
  std::vector<std::string> samples() const override { return definition.samples; }

 private:
  struct Packed;

  /// How a problem of this op becomes one of another.
  struct Translation {
    Problem start;                           // With the values of the fields that this op lacks.
    std::vector<std::pair<int, int>> moves;  // From a field of ours to one of its.
    std::vector<int> lost;                   // Ours that it lacks, and that have to be at their fallbacks.
  };

  /// Calls `use` with the call as the stages see it.
  template <typename Use>
  auto viewed(const Call& call, const Use& use) const {
    if (!reads_by_index() && !declared.counts.of(call).given()) return use(call);
    Call view = call;
    view.extra = &call;
    for (const Member& member : members) member.stage->adapt(view);
    return use(view);
  }

  Problem describe_view(const Call& call) const;
  void plan_view(const Call& call, const RowNotes& notes, const Kernel& kernel, const Target& target, int max_sms,
                 Plan& plan) const;

  /// Writes the stages' traits, and returns their cost.
  Cost pack_stages(const Problem& problem, Role role, Packed& packed) const;
  Cost cost_of(const Problem& problem) const;
  RowKind unpack(const Packed& packed) const;

  Layout describe_rows(const Call& call, const Member& member) const;
  TensorAt keeps_apart(const Call& call, int outer, int inner) const;
  void check_period(const Problem& problem) const;
  i64 row_step(const Problem& problem) const;

  std::vector<Translation> translations_;
  std::string text_;
  bool allocates_scales_ = true;
  Option width_, matrix_;  // Where the op has a rotation.
};

std::span<const RowOp* const> named_row_ops();

}  // namespace rtk::rows
