#include "ops/user/op.h"

#include "base/hash.h"
#include "core/collective.h"
#include "core/extent.h"
#include "ops/common.h"
#include "ops/user/indices.h"

namespace rtk {
namespace {

using Kind = UserArgument::Kind;

struct Traits {
  std::array<int, max_compiled_fields> values;
  int aligned;
  u32 flags;  // A bit for each optional tensor that is given.
};

Dims evaluate(const std::vector<Term>& terms, const Problem& problem) {
  std::array<i64, Dims::max_rank> values{};
  for (std::size_t at = 0; at < terms.size(); ++at) values[at] = terms[at].in(problem);
  return std::span(values).first(terms.size());
}

/// Named values for the geometry function.
class Choices {  // NOLINT(*-member-init): only the first `count_` entries are read.
 public:
  /// Every name is the whole of a string or a literal, so it ends with a zero.
  void add(std::string_view name, i64 value) {
    names_[count_] = &name.front();
    values_[count_++] = value;
  }
  rt_choice c() const { return {count_, names_.data(), values_.data()}; }

 private:
  std::array<const char*, 64> names_;
  std::array<i64, 64> values_;
  int count_ = 0;
};

/// The name under which a compiler gets the user's source. ROCm's writes its headers to disk, so it is never the
/// user's.
constexpr std::string_view source_path = "user/template.h";

/// The text as it is, behind a line that gives errors the user's name for the file.
std::string as_header(std::string_view file, std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  return text.empty() ? "" : cat("#line 1 \"", file, "\"\n", text, '\n');
}

/// Makes a kernel of the user's function. Its names have capitals, so that none can hide that function's.
std::string kernel_around(std::string_view function, bool on_gpu) {
  const std::string parameters = cat("(const typename RT_S::Params& RT_params", on_gpu ? ")" : ", i64 RT_task)");
  const std::string_view arguments = on_gpu ? "<RT_S>(RT_params);" : "<RT_S>(RT_params, RT_task);";
  return cat("template <typename RT_S>\nRT_FN void RT_call", parameters, " { ", function, arguments, " }\n",
             "template <typename RT_S>\nstruct RT_Entry : RT_S {\n  RT_FN static void run", parameters, " { RT_call",
             arguments, " }\n};\n");
}

Config completed(const Config& wanted, const Target& target) {
  Config config = overlay(wanted, {.num_warps = 4, .num_stages = 1, .num_ctas = 1});
  config.num_warps = std::min(config.num_warps, max_block_threads / target.wave_size);
  return config;
}

/// A base, so that it exists before the Op that points into it.
struct Parts {
  explicit Parts(UserTemplate given)
      : definition(std::move(given)),
        full_name(cat(user_op_prefix, definition.name)),
        gpu_header(as_header(definition.file, definition.gpu_source)),
        cpu_header(as_header(definition.file, definition.cpu_source)),
        signature(definition.arguments) {}

  /// Tuning records retire when the source changes.
  int source_revision() const {
    return static_cast<int>(hash_parts({definition.gpu_source, definition.cpu_source, definition.arguments}).low >> 34);
  }

  UserTemplate definition;
  std::string full_name;
  std::string gpu_header;
  std::string cpu_header;
  UserSignature signature;
};

class Registered final : private Parts, public UserOp {
 public:
  explicit Registered(UserTemplate given)
      : Parts(std::move(given)),
        UserOp({.name = full_name,
                .revision = source_revision(),
                .fields = signature.fields,
                .operands = signature.operands,
                .has_reference = false,
                .runs_empty = true,
                .has_fixed_cluster = true,
                .may_be_inexact = true},
               signature.parameters()) {}

  const std::vector<UserArgument>& arguments() const override { return signature.arguments; }

  Problem describe(const Call& call) const override {
    Problem problem = call.options;
    for (int at = 0; at < std::ssize(fields); ++at) {
      if (fields[at].kind != Field::Kind::integer) problem[at] = Field::unset;
    }
    problem.layout = Layout::dense;
    const auto infer = [&](const Term& term, i64 value) {
      if (term.field >= 0 && problem[term.field] == Field::unset) problem[term.field] = value;
    };
    for (const UserArgument& argument : arguments()) {
      if (argument.operand < 0) continue;
      const Tensor& tensor = call.tensors[argument.operand];
      infer(argument.is_given, tensor.given() ? 1 : 0);
      if (!tensor.given()) continue;
      if (tensor.rank() != std::ssize(argument.shape)) {
        refuse(argument.name, " has shape ", tensor.shape, "; it should have ", argument.shape.size(), " axes");
      }
      infer(argument.type, as_field(tensor.dtype));
      for (int axis = 0; axis < tensor.rank(); ++axis) infer(argument.shape[axis], tensor.shape[axis]);
      const auto type = static_cast<DType>(argument.type.in(problem));
      if (const Dims shape = evaluate(argument.shape, problem); tensor.dtype != type || tensor.shape != shape) {
        refuse(argument.name, " is ", tensor.dtype, tensor.shape, "; it should be ", type, shape);
      }
      if (argument.kind != Kind::pointer) continue;
      if (argument.strides_name.empty() && !is_empty(tensor) && !is_contiguous(tensor)) {
        refuse(argument.name, " has strides ", tensor.strides, "; it should be contiguous, or be declared strided");
      }
      problem.layout = std::max(*problem.layout, layout_of(tensor));
    }
    // What only a tensor that was left out could have told.
    for (int at = 0; at < std::ssize(fields); ++at)
      infer({.field = at}, fields[at].kind == Field::Kind::dtype ? as_field(DType::f32) : 1);
    return problem;
  }

  void check(const Problem& problem) const override {
    const Config& config = problem.config;
    if (config.block_m < 0 || config.block_n < 0) refuse("block_m and block_n cannot be negative");
    check_config(*this, {0, 0, config.num_warps, config.num_stages, config.num_ctas, config.tma}, 0);
  }

  Variant classify(const Problem& problem, const Target& /*target*/) const override {
    Traits traits{{}, problem.layout == Layout::dense ? 1 : 0, 0};
    for (int at = 0, next = 0, flag = 0; at < std::ssize(fields); ++at) {
      if (fields[at].kind == Field::Kind::flag) {
        traits.flags |= static_cast<u32>(problem[at]) << flag++;
      } else if (fields[at].kind != Field::Kind::size) {
        traits.values[next++] = static_cast<int>(problem[at]);
      }
    }
    return Variant::of(traits);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    Problem problem = describe(call);
    problem.config = kernel.config;
    Choices choices;
    for (int at = 0; at < std::ssize(fields); ++at) {
      choices.add(fields[at].name, fields[at].kind == Field::Kind::dtype ? size_of(problem.dtype(at)) : problem[at]);
      if (fields[at].kind == Field::Kind::size) plan.append(problem[at]);
    }
    i64 most_blocks = target.max_blocks;
    const auto* const values = static_cast<const UserValue*>(call.extra);
    for (int at = 0; const UserArgument& argument : arguments()) {
      const UserValue* const value = values != nullptr ? &values[at++] : nullptr;
      if (argument.kind == Kind::pointer) append_pointer(argument, call.tensors[argument.operand], plan);
      if (argument.kind == Kind::scalar) append_scalar(argument, value, plan);
      if (argument.kind == Kind::lamport) {
        if (value == nullptr) refuse("it takes a communicator, so it can be run only by its own launch");
        const device::LamportView& view = plan.append(*static_cast<const device::LamportView*>(value->view));
        if (view.status == nullptr) refuse(argument.name, " did not come from a communicator");
        check_status(view);
        most_blocks = std::min<i64>(most_blocks, view.max_blocks);
      }
      if (argument.kind != Kind::map) continue;
      // TMA cannot describe an empty tensor, from which there is nothing to move anyway.
      const Tensor& tensor = call.tensors[argument.operand];
      device::TensorMap& map = plan.append(device::TensorMap{});
      if (!is_empty(tensor)) plan.describe(map, derive(argument, tensor, value, problem));
      choices.add(argument.name, map.tile.shared_bytes());
    }
    for (const auto& [field, member] : config_fields) choices.add(field, kernel.config.*member);
    choices.add("wave_size", target.wave_size);
    choices.add("multiprocessors", target.multiprocessors);
    choices.add("max_sms", max_sms);

    const rt_choice choice = choices.c();
    rt_geometry geometry{};
    if (const char* const failure = definition.geometry(definition.user, &choice, &geometry))
      refuse("its geometry failed: ", failure);
    if (geometry.blocks == 0 && problem.is_empty()) return;
    if (geometry.blocks < 1 || geometry.blocks > most_blocks || geometry.blocks % plan.block.cluster != 0) {
      refuse("its geometry has ", geometry.blocks, " blocks; it should have a multiple of ", plan.block.cluster,
             " from 1 to ", most_blocks);
    }
    const int declared = kernel.function.static_shared_bytes;
    if (target.is_gpu() && (geometry.shared_bytes < 0 || geometry.shared_bytes > target.shared_bytes - declared)) {
      refuse("its geometry has ", geometry.shared_bytes, " bytes of shared memory; ", target.arch, " has ",
             target.shared_bytes, declared > 0 ? cat(", of which its __shared__ variables take ", declared) : "");
    }
    plan.blocks = geometry.blocks;
    plan.block.shared_bytes = static_cast<int>(geometry.shared_bytes);
  }

  std::vector<Config> candidates(const Variant& /*variant*/, const Target& /*target*/) const override {
    return definition.space;
  }
  std::vector<Config> neighbours(const Config& /*config*/) const override { return {}; }

  /// The template may have been defined again with another space, and a config outside it need not be correct.
  bool may_be_tuned_to(const Config& config, const Target& target) const override {
    const auto used = [&](const Config& given) { return completed(overlay(given, definition.space.front()), target); };
    return std::ranges::count(definition.space, used(config), used) > 0;
  }

  Instance instantiate(const Variant& variant, const Config& wanted, const Target& target) const override {
    const std::string& source = target.is_gpu() ? gpu_header : cpu_header;
    if (source.empty()) fail(ErrorKind::unavailable, name, " has no source for ", target.is_gpu() ? "GPUs" : "the CPU");
    const Config config = completed(wanted, target);
    const bool has_maps = std::ranges::count(arguments(), Kind::map, &UserArgument::kind) > 0;
    if ((has_maps && !target.has_bulk_copy) || (config.num_ctas > 1 && target.is_gpu() && !target.has_clusters)) {
      fail(ErrorKind::unavailable, name, " needs ", has_maps ? "tensor maps" : "clusters", ", which ", target.arch,
           " does not have");
    }

    const std::string entry_point = cat("user_", definition.name, name_suffix(config));
    Spec spec = spec_of(variant.as<Traits>(), config);
    if (target.is_gpu()) spec.member("static constexpr u32 threads = num_warps * wave_size");
    if (std::ranges::count(arguments(), Kind::lamport, &UserArgument::kind) > 0) spec.flag("polls", true);
    Instance instance{config, entry_point,
                      cat("#include \"common/", target.is_gpu() ? "gpu.cuh" : "cpu.h",
                          "\"\n#include \"common/tile_map.h\"\n#include \"common/lamport_layout.h\"\n#include \"",
                          source_path, "\"\nnamespace rt::device {\n", kernel_around(definition.name, target.is_gpu()),
                          spec.definition("RT_Entry", entry_point), "}\n")};
    instance.header = {source_path, source};
    if (target.is_gpu()) instance.block = {config.num_warps * target.wave_size, target.shared_bytes, config.num_ctas};
    return instance;
  }

  Call arrange(const Problem& problem) const override {
    Call call{problem, Operands(operands.size())};
    for (const UserArgument& argument : arguments()) {
      if (argument.operand >= 0 && argument.is_given.in(problem) != 0) {
        call.tensors[argument.operand] =
            unplaced(static_cast<DType>(argument.type.in(problem)), evaluate(argument.shape, problem));
      }
    }
    return call;
  }

  /// Indices are the same wherever the tensors lie, so no operand has to be written again for another place.
  int fix_inputs(const Call& on_host, const Call& /*placed*/) const override {
    fill_declared_indices(signature, on_host);
    return -1;
  }

  void reference(const Call& /*call*/) const override {}
  std::vector<std::string> samples() const override { return {}; }

 private:
  /// `Params` has the sizes and then the arguments, in the order in which `plan` appends them.
  Spec spec_of(const Traits& traits, const Config& config) const {
    Spec spec;
    std::string members;
    for (int next = 0, flag = 0; const Field& field : fields) {
      if (field.kind == Field::Kind::flag) spec.flag(field.name, (traits.flags >> flag++ & 1) != 0);
      if (field.kind == Field::Kind::size) members += cat("    i64 ", field.name, ";\n");
      if (field.kind == Field::Kind::dtype) spec.type(field.name, static_cast<DType>(traits.values[next++]));
      if (field.kind == Field::Kind::integer) spec.constant(field.name, traits.values[next++]);
    }
    for (const auto& [field, member] : config_fields) spec.constant(field, config.*member);
    for (const UserArgument& argument : arguments()) {
      if (argument.kind == Kind::constant) continue;
      std::string type = argument.type.field >= 0 ? std::string(fields[argument.type.field].name)
                                                  : cat(static_cast<DType>(argument.type.number));
      if (argument.kind == Kind::pointer)
        type = cat(operands[argument.operand].is_written() ? "" : "const ", type, '*');
      members += cat("    ",
                     argument.kind == Kind::map       ? "TensorMap"
                     : argument.kind == Kind::lamport ? "LamportView"
                                                      : type,
                     ' ', argument.name, ";\n");
      if (!argument.strides_name.empty())
        members += cat("    i64 ", argument.strides_name, '[', argument.shape.size(), "];\n");
    }
    return spec.flag("aligned", traits.aligned != 0).member("struct Params {\n", members, "  }");
  }

  static void append_pointer(const UserArgument& argument, const Tensor& tensor, Plan& plan) {
    plan.append(tensor.data);
    if (argument.strides_name.empty()) return;
    for (int axis = 0; axis + 1 < std::ssize(argument.shape); ++axis) plan.append(tensor.strides[axis]);
    plan.append(i64{1});  // A last axis of one element may have come with any stride.
  }

  static void append_scalar(const UserArgument& argument, const UserValue* value, Plan& plan) {
    const auto type = static_cast<DType>(argument.type.number);
    u64 bits = type == DType::f64   ? std::bit_cast<u64>(argument.example)
               : type == DType::f32 ? as_field(static_cast<float>(argument.example))
                                    : static_cast<i64>(argument.example);
    if (value != nullptr) bits = value->bits;
    if (size_of(type) == sizeof(bits)) {
      plan.append(bits);
    } else {
      plan.append(static_cast<u32>(bits));
    }
  }

  DerivedMap derive(const UserArgument& argument, const Tensor& tensor, const UserValue* value,
                    const Problem& problem) const {
    const bool given = value != nullptr && value->has_map;
    if (given && value->map.use != argument.map.use)
      refuse(argument.name, " is a tensor map for another use than the declared one");
    if (!given && argument.tile.empty())
      refuse(argument.name, " declares no tile, so it has to be passed as a tensor map");
    TensorMapOptions declared = argument.map;
    declared.tile = evaluate(argument.tile, problem);
    declared.multicast = static_cast<int>(argument.multicast.in(problem));
    try {
      return derive_map(tensor, given ? value->map : declared);
    } catch (const Error& error) {
      refuse(argument.name, ": ", error.what());
    }
  }
};

}  // namespace

std::unique_ptr<UserOp> make_user_op(UserTemplate definition) {
  const std::string name = cat(user_op_prefix, definition.name);
  check_identifier("the template's name", definition.name);
  if (definition.file.empty()) definition.file = definition.name + ".cuh";
  if (definition.space.empty()) definition.space.emplace_back();
  std::unique_ptr<UserOp> op;
  try {
    if (definition.gpu_source.empty() && definition.cpu_source.empty()) refuse("it has no source");
    if (definition.geometry == nullptr) refuse("it has no geometry function");
    if (definition.file.find_first_of("\"\\\n\r") != std::string::npos)
      refuse("the file name ", quote(definition.file), " cannot have quotes, backslashes or line ends");
    op = std::make_unique<Registered>(std::move(definition));
  } catch (const Error& error) {
    refuse(name, ": ", error.what());
  }
  for (const Config& config : op->candidates({}, {})) op->check({.config = config});
  return op;
}

}  // namespace rtk
