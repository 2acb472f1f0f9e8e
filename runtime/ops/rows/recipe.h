// A recipe's text: "add_residual | rms_norm eps=1e-5 | quantize group=128". With sizes and types it is problem text.
#pragma once

#include "core/op.h"

namespace rtk::rows {

/// The op whose calls have the text's stages and options, and take only tensors. The same recipe gives the same op,
/// which lives as long as the process.
const Op& recipe_op(std::string_view text);

const Grammar& recipe_grammar();

}  // namespace rtk::rows
