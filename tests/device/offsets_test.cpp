// Offsets that overflow 32 bits, in each tensor of each op.
#include <rt/rtkernels.h>

#include "core/extent.h"
#include "support/array.h"
#include "support/rig.h"

namespace test {
namespace {

/// More than 2^32 elements of two bytes. Only a few rows are touched, so on the CPU most of it is never even mapped.
constexpr i64 huge_bytes = i64{9} << 30;

class Offsets : public OnSite {
 protected:
  /// Runs a problem with the outermost axis of one operand stretched over the huge buffer. Memcpys fill and empty it.
  std::optional<std::string> mismatch_when_spread(const Problem& problem, std::size_t operand, u8* huge) {
    Trial trial(executor(), Placement(problem), 1, Fill::ordinary);
    Call call = trial.call();
    const Tensor compact = call.tensors[operand];
    const i64 size = size_of(compact.dtype);
    Tensor& spread = call.tensors[operand];
    spread.data = huge;
    spread.strides[0] = huge_bytes / size / compact.shape[0] / 16 * 16 + compact.strides[0] % 16;
    Tensor slice = compact;
    slice.shape[0] = 1;
    const auto copy = [&](const Tensor& from, const Tensor& to) {
      for (i64 at = 0; at < compact.shape[0]; ++at) {
        trial.harness().copy(static_cast<u8*>(to.data) + at * to.strides[0] * size,
                             static_cast<u8*>(from.data) + at * from.strides[0] * size, span_bytes(slice));
      }
    };
    copy(compact, spread);
    engine().run(call, {.stream = trial.stream()});
    copy(spread, compact);
    return trial.mismatch();
  }
};

TEST_P(Offsets, StridesCross2To31And2To32) {
  const auto harness = executor().harness();
  auto* const huge = static_cast<u8*>(harness->allocate(huge_bytes));
  for (const char* text :
       {"transpose_copy dtype=e4m3 m=144 n=160", "transpose_copy dtype=e4m3 m=145 n=161",
        "transpose_copy dtype=bf16 m=40 n=50 layout=strided", "transpose_copy dtype=bf16 batch=20 m=48 n=80",
        "transpose_add dtype=bf16 m=144 n=160", "transpose_add dtype=bf16 batch=20 m=47 n=81",
        "transpose_quantize dtype=bf16 m=48 n=80", "hadamard dtype=bf16 m=40 n=256 width=128",
        "hadamard_quantize dtype=bf16 m=40 n=2048 width=128", "quantize dtype=bf16 m=40 n=256 group=128",
        "copy dtype=bf16 batch=20 m=2 n=64", "reduce_into dtype=bf16 batch=20 m=2 n=63 op=add"}) {
    const Problem problem = parse(text).closed();
    const Call call = Placement(problem).call;
    for (std::size_t at = 0; at < problem.op->operands.size(); ++at) {
      if (!call.tensors[at].given() || call.tensors[at].rank() == 0 || call.tensors[at].shape[0] < 20) continue;
      EXPECT_EQ(mismatch_when_spread(problem, at, huge).value_or(""), "")
          << text << ": " << problem.op->operands[at].name;
    }
  }
}

TEST_P(Offsets, SoDoThoseInATableOfMatrices) {
  const auto harness = executor().harness();
  void* const huge = harness->allocate(huge_bytes);
  constexpr i64 side = 48;
  for (const i64 stride : {huge_bytes / 2 / side / 16 * 16, huge_bytes / 2 / side / 16 * 16 + 1}) {
    const Array src(executor(), DType::bf16, {side, side});
    Array back(executor(), DType::bf16, {side, side}, 2), table(executor(), DType::i64, {1, 6});
    for (const rt::TransposeEntry& entry : {rt::TransposeEntry{src.tensor.data, huge, side, side, side, stride},
                                            {huge, back.tensor.data, side, side, stride, side}}) {
      std::memcpy(table.bytes.data(), &entry, sizeof(entry));
      table.upload();
      engine().run({parse("grouped_transpose dtype=bf16"), {table}}, back.launch());
      back.download();
    }
    EXPECT_TRUE(back.bytes == src.bytes);
    // The last row, read with no kernel's help, is the source's last column.
    harness->download(back.bytes.data(), static_cast<u8*>(huge) + (side - 1) * stride * 2, side * 2);
    for (i64 at = 0; at < side; ++at) ASSERT_EQ(back.bits(at), src.bits(at * side + side - 1));
  }
}

RUN_ON(Offsets, all_sites);

}  // namespace
}  // namespace test
