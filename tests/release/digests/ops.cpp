// Turns a case into a call of the public API.
#include <barrier>
#include <future>
#include <optional>

#include "operands.h"
#include "rows.h"

namespace digests {
namespace {

template <auto op>
void transpose(Case& call) {
  const Tensor src = plain(call, "dtype");
  op(src, transposed(call, "dtype"), {});
}

void transpose_quantize(Case& call) {
  const Tensor src = plain(call, "dtype");
  const Tensor q = call.text("only") == "q_t" ? Tensor{} : plain(call, "out");
  const Tensor q_t = call.text("only") == "q" ? Tensor{} : transposed(call, "out");
  const auto numbers = [&](const char* field) {
    return call.text(field) == "each" ? call.factors(DType::f32, {call.integer("batch")}) : number(call, field);
  };
  rt::transpose_quantize(src, q, q_t, {.inv_scale = numbers("inv_scale"), .amax = numbers("amax")});
}

void copy(Case& call) {
  const Tensor src = plain(call, "dtype");
  rt::copy(src, plain(call, "dtype"));
}

void reduce_into(Case& call) {
  const std::map<std::string, rt::ReduceOp> ops{
      {"add", rt::ReduceOp::add}, {"min", rt::ReduceOp::min}, {"max", rt::ReduceOp::max}};
  const Tensor src = plain(call, "dtype");
  rt::reduce_into(src, plain(call, "dtype"), ops.at(call.text("op")));
}

/// Each matrix has `step` more rows and `step` fewer columns than the one before.
void grouped_transpose(Case& call) {
  const DType dtype = call.dtype("dtype");
  std::vector<rt::TransposeEntry> entries;
  for (std::int64_t at = 0; at < call.integer("count"); ++at) {
    const std::int64_t m = call.integer("m") + at * call.integer("step");
    const std::int64_t n = call.integer("n") - at * call.integer("step");
    const Tensor src = call.data(dtype, {m, n}), dst = call.data(dtype, {n, m});
    entries.push_back({src.data, dst.data, m, n, src.strides[0], dst.strides[0]});
  }
  // The table holds addresses, so it stays out of the digest.
  const std::shared_ptr<void> table = call.machine().upload(std::as_bytes(std::span(entries)));
  rt::grouped_transpose({table.get(), DType::i64, {entries.size(), 6}, call.machine().device}, {.dtype = dtype});
  call.machine().wait(nullptr);
}

using RankCall = std::function<void(rt::Communicator&, const rt::Launch&)>;

RankCall all_reduce(Case& call) {
  const Tensor x = plain(call, "dtype");
  const Tensor out = call.integer("in_place") != 0 ? x : plain(call, "dtype");
  return [=](rt::Communicator& rank, const rt::Launch& launch) { rt::all_reduce(rank, x, out, launch); };
}

RankCall all_reduce_rmsnorm(Case& call) {
  const Tensor x = plain(call, "dtype"), residual = plain(call, "dtype"), weight = vector(call, "weight");
  const Tensor out = call.integer("in_place") != 0 ? x : plain(call, "dtype");
  rt::RmsNormOptions options;
  if (!call.text("eps").empty()) options.eps = call.real("eps");
  if (!call.text("q").empty()) {
    options.q = plain(call, "q");
    options.scales = call.factors(DType::f32, {call.integer("m"), 1});
  }
  return [=](rt::Communicator& rank, const rt::Launch& launch) {
    rt::all_reduce_rmsnorm(rank, x, residual, weight, out, options, launch);
  };
}

/// The ranks are threads, each with a stream of the one device. Memory is allocated before they start and freed after
/// they end, since either can wait for a rank that polls.
template <RankCall (*prepare)(Case&)>
void on_every_rank(Case& call) {
  const Machine& machine = call.machine();
  const int world = static_cast<int>(call.integer("world"));
  const std::map<std::string, rt::Algorithm> algorithms{
      {"", rt::Algorithm::automatic}, {"one_shot", rt::Algorithm::one_shot}, {"two_shot", rt::Algorithm::two_shot}};
  struct Rank {
    RankCall call;
    std::shared_ptr<void> stream;
    std::optional<rt::Communicator> communicator;
    const void* offered = nullptr;
  };
  std::barrier barrier(world);
  std::vector<Rank> ranks(world);
  for (Rank& rank : ranks) rank = {prepare(call), machine.make_stream()};

  const auto run_rank = [&](int me) {
    Rank& rank = ranks[me];
    const auto all_gather = [&, me](const void* mine, void* all, std::size_t bytes) {
      ranks[me].offered = mine;
      barrier.arrive_and_wait();
      for (int peer = 0; peer < world; ++peer)
        std::memcpy(static_cast<char*>(all) + peer * bytes, ranks[peer].offered, bytes);
      barrier.arrive_and_wait();
    };
    machine.enter();
    rank.communicator.emplace(rt::CommunicatorOptions{.rank = me,
                                                      .world = world,
                                                      .capacity = 1 << 20,
                                                      .device = machine.device,
                                                      .all_gather = all_gather,
                                                      .nccl = rt::NcclUse::never});
    rank.call(*rank.communicator, {.stream = rank.stream.get(), .algorithm = algorithms.at(call.text("algorithm"))});
    machine.wait(rank.stream.get());
    rank.communicator->check();
  };
  std::vector<std::future<void>> threads(world);
  for (int me = 0; me < world; ++me) threads[me] = std::async(std::launch::async, run_rank, me);
  for (std::future<void>& thread : threads) thread.get();
}

struct Op {
  void (*call)(Case&);
  bool only_moves_bytes = false;
};

const std::map<std::string, Op> ops{{"transpose_copy", {transpose<rt::transpose_copy>, true}},
                                    {"transpose_add", {transpose<rt::transpose_add>}},
                                    {"transpose_quantize", {transpose_quantize}},
                                    {"hadamard", {hadamard}},
                                    {"hadamard_quantize", {hadamard_quantize}},
                                    {"quantize", {quantize}},
                                    {"dequantize", {dequantize}},
                                    {"rms_norm", {rms_norm}},
                                    {"rms_norm_quantize", {rms_norm_quantize}},
                                    {"act_and_mul", {act_and_mul}},
                                    {"act_and_mul_quantize", {act_and_mul_quantize}},
                                    {"tensor_scale", {tensor_scale}},
                                    {"recipe", {recipe}},
                                    {"copy", {copy, true}},
                                    {"reduce_into", {reduce_into}},
                                    {"grouped_transpose", {grouped_transpose, true}},
                                    {"all_reduce", {on_every_rank<all_reduce>}},
                                    {"all_reduce_rmsnorm", {on_every_rank<all_reduce_rmsnorm>}}};

}  // namespace

std::uint64_t run(Case& call) {
  const Op& op = ops.at(call.op());
  op.call(call);
  call.machine().wait(nullptr);
  return call.digest(op.only_moves_bytes);
}

}  // namespace digests
