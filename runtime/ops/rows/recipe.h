// A recipe's text: "add_residual | rms_norm eps=1e-5 | quantize group=128". With sizes and types it is problem text.
#pragma once

#include <functional>

#include "ops/rows/op.h"

namespace rtk::rows {

/// The op whose calls have the text's stages and options, and take only tensors. The text may also have branches, or
/// begin with a router. The same recipe gives the same op.
const Op& recipe_op(std::string_view text);

const Grammar& recipe_grammar();

// ---- For the ops that have recipes as their parts.

using Words = std::vector<std::string>;
using WordSpan = std::span<const std::string>;

inline std::string_view name_in(std::string_view word) { return word.substr(0, word.find('=')); }

struct RowRecipe {
  const RowOp* own;     // With the text's options.
  const RowOp* shared;  // The one op for its list of stages, which its problems have.
};

RowRecipe row_recipe(WordSpan words);
Problem row_problem(WordSpan words);

/// An op that is made from text lives as long as the process, since kernels and handles refer to it.
const Op& made_once(const std::string& key, const std::function<std::unique_ptr<Op>()>& make);

template <typename Kind, typename Make>
const Kind& made_once(const std::string& key, const Make& make) {
  return static_cast<const Kind&>(made_once(key, std::function<std::unique_ptr<Op>()>(make)));
}

}  // namespace rtk::rows
