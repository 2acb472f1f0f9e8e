// Calls of the row ops on a site's own engine, with their arguments by name.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "support/array.h"
#include "support/rig.h"

namespace test {

class RowCalls : public OnSite {
 protected:
  /// `options` is the op's name, and then what problem text would say of its options. Operands go by their own names.
  void run(const std::string& options, const std::map<std::string_view, Tensor>& tensors, const Launch& launch = {}) {
    Call call{parse(options + " dtype=f32")};
    for (const auto& [name, tensor] : tensors) {
      const std::span<const Operand> operands = call.options.op->operands;
      const auto operand = std::ranges::find(operands, name, &Operand::name);
      ASSERT_NE(operand, operands.end()) << name;
      call.tensors[operand - operands.begin()] = tensor;
    }
    Array fence = array(DType::u8, {1});
    Launch on_stream = launch;
    on_stream.stream = fence.launch().stream;
    engine().run(call, on_stream);
    fence.download();  // It waits for the stream.
  }

  Array array(DType dtype, const Dims& shape, u64 seed = 1) const { return {executor(), dtype, shape, seed}; }
};

}  // namespace test
