// The stages that a row kernel is compiled with, and the checks on a problem's options.
#pragma once

#include <array>

#include "ops/rows/matrix/sign_matrix.h"
#include "ops/rows/quantizer.h"

namespace rtk::rows {

/// Plain bytes, so that it can be part of a Variant.
struct Recipe {
  // The source.
  SourceKind source = SourceKind::plain;
  TypeCode in;
  TypeCode weight;
  bool has_residual = false;
  bool round_before_weight = false;
  bool keeps_normed = false;
  Activation activation = Activation::silu;
  bool clamps = false;

  // The rotation.
  std::uint16_t order = 0;   // Of the matrix that it mixes with. 0 if it has only butterflies.
  std::uint16_t matrix = 0;  // That matrix's id, or 0 for Paley's.
  std::array<TypeCode, 2> pre;
  u8 log_butterflies = 0;
  std::array<TypeCode, 2> post;

  // The sink.
  TypeCode out;
  Quantizer quantizer;

  /// The columns that the butterflies span, and that the whole rotation does.
  int butterflies() const { return 1 << log_butterflies; }
  int width() const { return std::max<int>(order, 1) << log_butterflies; }
  bool mixes() const { return order != 0; }
  const SignMatrix& signs() const { return matrix != 0 ? SignMatrix::numbered(matrix) : SignMatrix::paley(order); }

  /// Rotations and groups end together only every so many columns.
  i64 period() const;

  bool quantizes() const { return static_cast<bool>(quantizer); }
  int group() const { return quantizer.group(); }
  int inputs() const { return has_residual || source == SourceKind::gated ? 2 : 1; }
  bool has_factors() const { return pre[0] || post[0]; }
  bool quantizes_by_row() const { return quantizes() && group() == 0; }

  /// Its kernel is close to being bound by instruction issue rather than by memory.
  bool has_much_to_compute() const { return quantizer.codes_in_byte() == 2 || (quantizes() && width() > 1); }

  /// No part of a row can be finished until all of it has been read.
  bool needs_whole_row() const { return source == SourceKind::norm || quantizes_by_row(); }

  int vector_length() const { return vector_bytes / in.bytes(); }

  /// The most neighbouring columns that a lane moves at once: a Vector of the narrower type.
  int longest_run() const { return vector_bytes / std::min(in.bytes(), out.bytes()); }
};

Recipe recipe_of(const Preset& preset, const Problem& problem);

/// What the rotation's input is multiplied by.
float scale_of(const Preset& preset, const Problem& problem);

void check_options(const Preset& preset, const Problem& problem);
void make_options_canonical(const Preset& preset, Problem& problem);

}  // namespace rtk::rows
