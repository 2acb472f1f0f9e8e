// The Hadamard matrices that the process has been given. Each is checked once, and then known by a small number, which
// a Problem or a Variant can hold and a warm call can look up with no lock.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace rtk {

class SignMatrix {
 public:
  static constexpr int max_order = 256;

  using Signs = std::vector<std::int8_t>;  // Row after row.

  // These refuse what is no Hadamard matrix. Equal signs give the same object, which lives as long as the process.
  static const SignMatrix& of(int order, Signs signs);
  static const SignMatrix& of(const Tensor& signs);
  static const SignMatrix& parse(std::string_view name);

  /// Refuses a tensor whose entries `entry_of` cannot read.
  static void check_entries(const Tensor& signs);
  static double entry_of(const Tensor& signs, i64 offset);

  /// For an order that `default_order` gave.
  static const SignMatrix& paley(int order);

  /// For an `id` that some matrix has. None has 0.
  static const SignMatrix& numbered(i64 id);

  const SignMatrix& transposed() const;

  /// A row's signs from column `first` on, as four bits. A bit is set for -1, the highest for the first.
  int four_signs(int row, int first) const;

  int id;
  int order;
  Signs signs;
  bool is_paley;
  bool is_sylvester;  // Butterflies alone multiply by it.

  /// "4:0563": the order, and a hexadecimal digit for each `four_signs` of each row.
  std::string name;
};

inline constexpr Field::Names matrix_names{[](std::string_view name) { return i64{SignMatrix::parse(name).id}; },
                                           [](i64 id) { return SignMatrix::numbered(id).name; }};

/// The order of the default matrix for a width: 1 for a power of two, and 0 if there is none.
int default_order(i64 width);

/// Refuses a width that `matrix` does not fit, or if that is null, one with no default. `who` begins the error.
void check_width(std::string_view who, i64 width, const SignMatrix* matrix);

inline constexpr i64 max_width = 32768;

}  // namespace rtk
