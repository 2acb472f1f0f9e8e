// A program written against release 1.0. It uses every public name of the C++ API, on the CPU, and writes its files
// into the current folder. Never change it to suit the library.
#include <rt/communicator.h>
#include <rt/error.h>
#include <rt/launch.h>
#include <rt/ops.h>
#include <rt/problem.h>
#include <rt/report.h>
#include <rt/rtkernels.h>
#include <rt/runtime.h>
#include <rt/serving.h>
#include <rt/template.h>
#include <rt/tensor.h>
#include <rt/tensor_map.h>

#include <cassert>
#include <cstdio>

namespace {

using rt::DType;
using rt::Tensor;

constexpr rt::Device cpu = rt::Device::cpu();
constexpr std::uint8_t e4m3_one = 0x38, e4m3_two = 0x40, e4m3_largest = 0x7e;

template <typename... Enumerators>
constexpr bool count_up_from(int first, Enumerators... values) {
  return ((static_cast<int>(values) == first++) && ...);
}

using Kind = rt::ErrorKind;
using Use = rt::TensorMapUse;
static_assert(count_up_from(1, Kind::invalid_argument, Kind::unavailable, Kind::compile, Kind::device, Kind::io,
                            Kind::out_of_memory, Kind::internal, Kind::frozen, Kind::cancelled, Kind::timeout));
static_assert(count_up_from(1, DType::u8, DType::i8, DType::i16, DType::i32, DType::i64, DType::e4m3, DType::e5m2,
                            DType::e4m3fnuz, DType::e5m2fnuz, DType::f16, DType::bf16, DType::f32, DType::f64));
static_assert(count_up_from(0, rt::DeviceKind::cpu, rt::DeviceKind::cuda, rt::DeviceKind::hip));
static_assert(count_up_from(0, rt::Algorithm::automatic, rt::Algorithm::one_shot, rt::Algorithm::two_shot));
static_assert(count_up_from(0, rt::ReduceOp::add, rt::ReduceOp::min, rt::ReduceOp::max));
static_assert(count_up_from(0, rt::NcclUse::on_demand, rt::NcclUse::at_creation, rt::NcclUse::always,
                            rt::NcclUse::never));
static_assert(count_up_from(1, rt::Path::one_shot, rt::Path::two_shot, rt::Path::nccl));
static_assert(count_up_from(0, Use::load, Use::multicast_load, Use::store, Use::reduce));
static_assert(count_up_from(1, rt::LogLevel::debug, rt::LogLevel::info, rt::LogLevel::warn, rt::LogLevel::error,
                            rt::LogLevel::off));
static_assert(rt::size_of(DType::bf16) == 2 && rt::Dims::max_rank >= 6);
static_assert(rt::contiguous_strides({2, 3, 4}) == rt::Dims{12, 4, 1});
static_assert(rt::Device::cuda() == rt::Device{rt::DeviceKind::cuda, 0} && rt::Device::hip(2).index == 2);
static_assert(rt::Config{1, 2, 3, 4, 5, 6} ==
              rt::Config{.block_m = 1, .block_n = 2, .num_warps = 3, .num_stages = 4, .num_ctas = 5, .tma = 6});
static_assert(std::is_base_of_v<std::runtime_error, rt::Error> && std::is_move_constructible_v<rt::Communicator>);

Tensor f32(Tensor::Pointer data, const rt::Dims& shape) { return {data, DType::f32, shape, cpu}; }
Tensor e4m3(std::uint8_t* data, const rt::Dims& shape) { return {data, DType::e4m3, shape, cpu}; }

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

template <typename Body>
bool throws(Kind kind, const Body& body) {
  try {
    body();
  } catch (const rt::Error& error) {
    return error.kind() == kind;
  }
  return false;
}

void tensors() {
  rt::Dims shape(std::vector<int>{2, 3, 9});
  shape.resize(2);
  shape[1] = 4;
  assert(shape.size() == 2 && shape.data() == shape.begin() && shape.end()[-1] == 4);

  const float numbers[8] = {};
  const Tensor::Pointer pointer(numbers);
  const Tensor tensor(pointer, DType::f32, shape, {1, 2}, rt::Device::parse("cpu"));
  assert(pointer.is_const && tensor.data == pointer.address && tensor.read_only && tensor.dtype == DType::f32);
  assert(tensor.given() && tensor.rank() == 2 && tensor.shape == shape && tensor.strides[1] == 2 && !Tensor{}.given());
  assert(tensor.device.kind == rt::DeviceKind::cpu &&
         rt::Device::parse(rt::Device::best().text()) == rt::Device::best());
  assert(throws(Kind::invalid_argument, [&] { rt::copy(f32(nullptr, shape), tensor); }));
}

void transposes() {
  float a[6] = {1, 2, 3, 4, 5, 6}, b[6] = {}, half = 0.5F, amax = 0;
  std::uint8_t q[6], q_t[6];
  const rt::Launch launch{.stream = nullptr, .config = {64, 128, 8, 2}, .max_sms = 1, .pdl = true, .algorithm = {}};
  rt::transpose_copy(f32(a, {2, 3}), f32(b, {3, 2}), launch);
  rt::transpose_add(f32(a, {2, 3}), f32(b, {3, 2}));
  assert(b[1] == 8 && b[4] == 6);

  const rt::TransposeQuantizeOptions options{.inv_scale = f32(&half, {1}), .amax = f32(&amax, {1})};
  rt::transpose_quantize(f32(a, {2, 3}), e4m3(q, {2, 3}), e4m3(q_t, {3, 2}), options, {});
  assert(q[1] == e4m3_one && q_t[1] == e4m3_two && amax == 6);

  const rt::TransposeEntry entry{.src = a, .dst = b, .m = 3, .n = 2, .src_stride = 2, .dst_stride = 3};
  rt::grouped_transpose({&entry, DType::i64, {1, 6}, cpu},
                        rt::GroupedTransposeOptions{.dtype = DType::f32, .workspace = {}}, {});
  assert(b[1] == 3 && b[3] == 2);
}

void rows() {
  float x[4] = {112, 112, 112, 112}, factors[4] = {2, 2, 2, 2}, out[4], scale = 0;
  std::uint8_t q[4];
  const Tensor row = f32(x, {1, 4}), twos = f32(factors, {4});
  const rt::ScaleVectors one(twos);
  assert(one.first.given() && !one.second.given());
  rt::hadamard(row, f32(out, {1, 4}), rt::HadamardOptions{.width = 4, .pre = one, .post = {twos, twos}, .scale = 1},
               {});
  assert(out[0] == 3584 && out[1] == 0);

  const rt::HadamardQuantizeOptions both{
      .width = 4, .pre = {twos}, .scale = 1, .group = 0, .amax_floor = 1, .pow2 = false};
  rt::hadamard_quantize(row, e4m3(q, {1, 4}), f32(&scale, {1}), both, {});
  assert(q[0] == e4m3_largest && q[1] == 0 && scale == 2);
  rt::quantize(row, e4m3(q, {1, 4}), f32(&scale, {1}),
               rt::QuantizeOptions{.group = 0, .amax_floor = 1000, .pow2 = true}, {});
  assert(scale == 4);

  rt::copy(f32(x, {4}), f32(out, {4}), {});
  rt::reduce_into(twos, f32(out, {4}), rt::ReduceOp::add, {});
  assert(out[3] == 114);
}

/// Every trailing argument that has a default may be left out.
template <typename T>
constexpr bool has_short_forms = requires(T t, rt::Communicator communicator) {
  rt::transpose_copy(t, t);
  rt::transpose_quantize(t, t, {});
  rt::hadamard(t, t, {4});
  rt::hadamard_quantize(t, t, t, {4});
  rt::quantize(t, t, t);
  rt::reduce_into(t, t, rt::ReduceOp::max);
  rt::grouped_transpose(t, {DType::u8});
  rt::all_reduce(communicator, t, t);
  rt::all_reduce_rmsnorm(communicator, t, t, t, t);
};
static_assert(has_short_forms<Tensor>);

void collectives() {
  const rt::CommunicatorOptions options{
      .rank = 0,
      .world = 1,
      .capacity = 4096,
      .device = cpu,
      .all_gather = [](const void* mine, void* all, std::size_t bytes) { std::memcpy(all, mine, bytes); },
      .buffers = {},
      .timeout_seconds = 60,
      .nccl = rt::NcclUse::never};
  rt::Communicator communicator(options);
  assert(rt::Communicator::buffer_bytes(1, 4096) >= 4096 && communicator.path(16) == rt::Path::one_shot);
  const rt_lamport_view view = communicator.view();
  assert(rt::Argument(view).to_c().type == RT_LAMPORT_VIEW);
  assert(communicator.max_blocks() > 0 && rt_communicator_check(communicator.handle()) == RT_OK);

  float x[4] = {1, 1, 1, 1}, residual[4] = {}, weight[4] = {1, 2, 3, 448}, out[4], scale = 0;
  std::uint8_t q[4];
  rt::all_reduce(communicator, f32(x, {4}), f32(residual, {4}), {.algorithm = rt::Algorithm::two_shot});
  const rt::RmsNormOptions norm{.eps = -0.0F, .q = e4m3(q, {1, 4}), .scales = f32(&scale, {1})};
  rt::all_reduce_rmsnorm(communicator, f32(x, {1, 4}), f32(residual, {1, 4}), f32(weight, {4}), f32(out, {1, 4}), norm,
                         {});
  assert(residual[0] == 2 && out[2] == 3 && q[1] == e4m3_two && scale == 1 && rt::RmsNormOptions{}.eps == 1e-6F);
  communicator.check();
  communicator.reset();
}

void templates() {
  const rt::TemplateSpec spec{.name = "affine",
                              .file = "affine.h",
                              .gpu_source = "",
                              .cpu_source = R"(
        namespace rt::device {
        template <typename Spec>
        RT_FN void affine(const typename Spec::Params& p, i64 task) {
          const i64 end = min<i64>(p.n, (task + 1) * Spec::block_n);
          for (i64 i = task * Spec::block_n; i < end; ++i) p.x[i] = p.x[i] * p.factor + p.shift + p.steps;
        }
        })",
                              .arguments = {"x: inout f32[n]", "factor: f32", "shift: f64", "steps: i32"},
                              .space = {{.block_n = 2, .num_warps = 1}, {.block_n = 16, .num_warps = 1}},
                              .geometry = [](const rt::Choice& choice) {
                                assert(choice["num_warps"] == 1);
                                return rt::Geometry{.blocks = choice.tiles("n", "block_n"), .shared_bytes = 0};
                              }};
  float x[3] = {1, 2, 3};
  const rt::Template affine(spec);
  affine.launch({f32(x, {3}), 5.0F, 0.5, 1});
  affine.launch({f32(x, {3}), 2.0F, 0.0, 0}, {.config = spec.space[1]});
  assert(x[0] == 13 && x[2] == 33);

  const rt::TensorMapOptions options{.tile = {8, 16},
                                     .use = Use::load,
                                     .swizzle = 64,
                                     .multicast = 1,
                                     .fill_nan = true,
                                     .rewritable = false,
                                     .internal_type = {}};
  const rt::TensorMap map(f32(reinterpret_cast<void*>(4096), {64, 64}), options);
  assert(map.layout().bytes == 512 && map.tensor().rank() == 2 && map.options().fill_nan);
  assert(map.c_options().swizzle == 64 && rt::Argument(map).to_c().map != nullptr);
}

void life_cycle() {
  const rt::Problem problem = rt::Problem::parse("transpose_copy n=3 m=2 dtype=float32");
  assert(problem.text() == "transpose_copy dtype=f32 m=2 n=3" &&
         problem != rt::Problem::parse(problem.text(), "block_m=64"));
  rt::write_manifest("manifest.txt", {problem});
  const std::vector<rt::Problem> problems = rt::read_manifest("manifest.txt");
  assert(problems == rt::read_manifest("manifest.txt", rt::ManifestOptions{.sized = true}));
  assert(problems.front() == problem && !rt::used_problems().empty());

  bool finished = false;
  const rt::WarmUpOptions options{
      .progress = [&](const rt::Progress& step) { finished = step.done == step.total && step.kernel[0] != '\0'; }};
  const rt::WarmUpResult warmed = rt::warm_up(problems, cpu, options);
  assert(finished && warmed.problems == 1 && warmed.compiled + warmed.cached > 0);
  assert(rt::precompile(problems, {"cpu"}, "bundle").problems == 1);

  const rt::TuneResult tuned =
      rt::autotune(rt::Problem::parse("user.affine n=64"), cpu, rt::TuneOptions{.seconds = 30});
  assert(has(tuned.config, "block_n=") && tuned.default_us > 0 && tuned.best_us > 0 && tuned.tried > 0);

  rt::freeze();
  assert(rt::is_frozen() && throws(Kind::frozen, [] { rt::warm_up({rt::Problem::parse("copy dtype=i64 n=9")}, cpu); }));
  rt::unfreeze();
  const rt::Stats stats = rt::stats();
  assert(stats.compiles + stats.disk_hits > 0 && stats.loads > 0 && stats.launches > 0 && stats.fallbacks == 0);

  assert(has(rt::report::info(), rt::version().c_str()) && has(rt::report::cache("list"), "\"entries\""));
  assert(has(rt::report::run(problem, cpu), "\"ok\": true") && has(rt::report::bench(problem, cpu), "\"us\""));
  assert(has(rt::report::explain(problem, "cpu"), "\"kernel\""));
}

}  // namespace

int main() try {
  rt::configure(rt::Options{.cache_dir = "",
                            .cache_max_mb = 0,
                            .cache_trust = std::nullopt,
                            .log_level = rt::LogLevel::debug,
                            .num_threads = 2,
                            .cuda_driver_path = "",
                            .nvrtc_path = "",
                            .hip_runtime_path = "",
                            .hiprtc_path = "",
                            .llvm_plugin_path = "",
                            .tuning_file = "tuned.json",
                            .bundle = "",
                            .nccl_path = ""});
  int lines = 0;
  auto logger = [&](rt::LogLevel /*level*/, const char* /*message*/) { ++lines; };
  rt::set_logger(logger);
  tensors();
  transposes();
  rows();
  collectives();
  templates();
  life_cycle();
  rt::reset_logger();
  assert(lines > 0);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
