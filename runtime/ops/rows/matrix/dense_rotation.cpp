#include "ops/rows/matrix/dense_rotation.h"

#include <cmath>

#include "base/text.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

/// A square of signs, with true for -1.
struct Square {
  i64 side;
  std::vector<bool> negative = std::vector<bool>(side * side);

  auto at(i64 row, i64 column) { return negative[row * side + column]; }
};

Square signs_of(const Tensor& dense) {
  Square signs{dense.shape[0]};
  const double magnitude = std::abs(SignMatrix::entry_of(dense, 0));
  for (i64 row = 0; row < signs.side; ++row) {
    for (i64 column = 0; column < signs.side; ++column) {
      const double entry = SignMatrix::entry_of(dense, row * dense.strides[0] + column * dense.strides[1]);
      if (std::abs(entry) != magnitude || entry == 0) {
        refuse("the dense matrix has ", static_cast<float>(entry), " in row ", row, ", column ", column,
               "; a Hadamard rotation's entries all have the same magnitude, which is not 0");
      }
      signs.at(row, column) = entry < 0;
    }
  }
  return signs;
}

/// If the square is the Kronecker product of another and [[1, 1], [1, -1]], it becomes that other.
bool take_off_butterfly(Square& square) {
  if (square.side % 2 != 0) return false;
  Square half{square.side / 2};
  for (i64 row = 0; row < square.side; row += 2) {
    for (i64 column = 0; column < square.side; column += 2) {
      const bool sign = half.at(row / 2, column / 2) = static_cast<bool>(square.at(row, column));
      if (square.at(row, column + 1) != sign || square.at(row + 1, column) != sign ||
          square.at(row + 1, column + 1) == sign)
        return false;
    }
  }
  square = std::move(half);
  return true;
}

}  // namespace

const SignMatrix& factor_rotation(const Tensor& dense, const Tensor& pre) {
  if (dense.rank() != 2 || dense.shape[0] != dense.shape[1] || dense.shape[0] < 1 || dense.shape[0] > max_width)
    refuse("the dense matrix has shape ", dense.shape, "; it should be square, with 1 to ", max_width, " rows");
  const i64 width = dense.shape[0];
  if (pre.shape != Dims{width} || FloatFormat::of(pre.dtype) == nullptr || pre.read_only)
    refuse("pre is ", pre.dtype, " of shape ", pre.shape, "; it should be ", width, " floats that may be written");
  SignMatrix::check_entries(dense);
  if (pre.device.kind != DeviceKind::cpu || pre.data == nullptr) refuse("pre should be in host memory");

  // Input i is multiplied by row i. With that row's first sign taken out as pre[i], whatever signs were drawn are gone.
  Square signs = signs_of(dense);
  std::vector<bool> flips(width);
  for (i64 row = 0; row < width; ++row) {
    flips[row] = signs.at(row, 0);
    for (i64 column = 0; flips[row] && column < width; ++column) signs.at(row, column).flip();
  }
  while (take_off_butterfly(signs)) {
  }
  if (signs.side > SignMatrix::max_order) {
    refuse("the dense matrix is not Sylvester's times a matrix of up to ", SignMatrix::max_order,
           " rows, with a sign for each row. A sign for each column has no such form: that is the inverse, W.T");
  }
  SignMatrix::Signs entries;
  for (i64 at = 0; at < signs.side * signs.side; ++at)
    entries.push_back(signs.at(at % signs.side, at / signs.side) ? -1 : 1);
  const SignMatrix& matrix = SignMatrix::of(static_cast<int>(signs.side), std::move(entries));
  for (i64 row = 0; row < width; ++row) store_number(pre, row * pre.strides[0], flips[row] ? -1 : 1);
  return matrix;
}

}  // namespace rtk
