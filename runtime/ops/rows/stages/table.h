// The stages, in the order that a recipe has them.
#pragma once

#include "ops/rows/stage.h"

namespace rtk::rows {

class ReferenceRow;

struct StageEntry {
  using Make = std::unique_ptr<Stage>(Declarations& declare);
  using Reference = void(ReferenceRow& row);

  std::string_view name;
  Make* make;
  Reference* reference;
};

// Each of these is in the file of its name in this folder, and in ../reference. sandwich_norm is with rms_norm.
StageEntry::Make make_gather, make_combine, make_act_and_mul, make_act, make_sandwich_norm, make_add_residual,
    make_rms_norm, make_layer_norm, make_modulate, make_map, make_rope, make_early_store, make_rotate, make_store,
    make_quantize;
StageEntry::Reference reference_gather, reference_combine, reference_act_and_mul, reference_act,
    reference_sandwich_norm, reference_add_residual, reference_rms_norm, reference_layer_norm, reference_modulate,
    reference_map, reference_rope, reference_store, reference_rotate, reference_quantize;

/// `store` has two places, of which a recipe takes one. Every stage before `rotate` works on packed rows.
inline constexpr StageEntry stage_table[] = {
    {"gather", make_gather, reference_gather},
    {"combine", make_combine, reference_combine},
    {"act_and_mul", make_act_and_mul, reference_act_and_mul},
    {"act", make_act, reference_act},
    {"sandwich_norm", make_sandwich_norm, reference_sandwich_norm},
    {"add_residual", make_add_residual, reference_add_residual},
    {"rms_norm", make_rms_norm, reference_rms_norm},
    {"layer_norm", make_layer_norm, reference_layer_norm},
    {"modulate", make_modulate, reference_modulate},
    {"map", make_map, reference_map},
    {"rope", make_rope, reference_rope},
    {"store", make_early_store, reference_store},
    {"rotate", make_rotate, reference_rotate},
    {"store", make_store, reference_store},
    {"quantize", make_quantize, reference_quantize},
};

/// A bit for each entry of that table.
using StageSet = std::uint16_t;
static_assert(std::size(stage_table) <= 16);

constexpr StageSet bit_of(StageEntry::Make* make) {
  return static_cast<StageSet>(
      1 << (std::ranges::find(stage_table, make, &StageEntry::make) - std::begin(stage_table)));
}

}  // namespace rtk::rows
