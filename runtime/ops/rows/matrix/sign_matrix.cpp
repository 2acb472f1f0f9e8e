#include "ops/rows/matrix/sign_matrix.h"

#include <array>
#include <atomic>
#include <bitset>
#include <charconv>
#include <memory>

#include "base/text.h"
#include "core/extent.h"
#include "ops/reference/floats.h"
#include "ops/rows/matrix/paley.h"

namespace rtk {
namespace {

constexpr int most_matrices = 65535;  // An id has 16 bits.
constexpr std::string_view hex_digits = "0123456789abcdef";

/// By id. Places fill in order, and never change again.
std::array<std::atomic<const SignMatrix*>, most_matrices + 1> known;

void check_order(i64 order) {
  if (order < 1 || order > SignMatrix::max_order)
    refuse("the matrix has ", order, " rows; it should have from 1 to ", SignMatrix::max_order);
}

void check_orthogonal(const SignMatrix& matrix) {
  std::vector<std::bitset<SignMatrix::max_order>> rows(matrix.order);
  for (int at = 0; at < std::ssize(matrix.signs); ++at)
    rows[at / matrix.order][at % matrix.order] = matrix.signs[at] < 0;
  for (int first = 0; first < matrix.order; ++first) {
    for (int second = first + 1; second < matrix.order; ++second) {
      const int product = matrix.order - 2 * static_cast<int>((rows[first] ^ rows[second]).count());
      if (product != 0)
        refuse("the matrix is not orthogonal: the product of rows ", first, " and ", second, " is ", product,
               ", not 0");
    }
  }
}

bool has_sylvesters_signs(const SignMatrix& matrix) {
  for (u32 at = 0; at < matrix.signs.size(); ++at) {
    if ((std::popcount(at / matrix.order & at % matrix.order) % 2 != 0) != (matrix.signs[at] < 0)) return false;
  }
  return true;
}

std::string name_of(const SignMatrix& matrix) {
  std::string name = cat(matrix.order, ':');
  for (int row = 0; row < matrix.order; ++row) {
    for (int first = 0; first < matrix.order; first += 4) name += hex_digits[matrix.four_signs(row, first)];
  }
  return name;
}

bool fits(i64 width, const SignMatrix* matrix) {
  if (width < 1 || width > max_width) return false;
  return matrix != nullptr ? width % matrix->order == 0 && is_pow2(width / matrix->order) : default_order(width) != 0;
}

/// Of two that are as near, the smaller.
i64 nearest_fit(i64 width, const SignMatrix* matrix) {
  width = std::clamp<i64>(width, 1, max_width);
  for (i64 distance = 0;; ++distance) {
    for (const i64 other : {width - distance, width + distance}) {
      if (fits(other, matrix)) return other;
    }
  }
}

}  // namespace

const SignMatrix& SignMatrix::of(int order, Signs signs) {
  auto fresh = std::make_unique<SignMatrix>(SignMatrix{0, order, std::move(signs)});
  check_orthogonal(*fresh);
  fresh->is_paley = has_paley(order) && fresh->signs == paley_signs(order);
  fresh->is_sylvester = has_sylvesters_signs(*fresh);
  fresh->name = name_of(*fresh);
  for (fresh->id = 1; fresh->id <= most_matrices; ++fresh->id) {
    const SignMatrix* held = nullptr;
    if (known[fresh->id].compare_exchange_strong(held, fresh.get())) return *fresh.release();
    if (held->name == fresh->name) return *held;
  }
  refuse("the process already has ", most_matrices, " different matrices, which is the limit");
}

void SignMatrix::check_entries(const Tensor& signs) {
  if (signs.device.kind != DeviceKind::cpu) refuse("the matrix is on ", signs.device, "; it should be in host memory");
  if (size_of(signs.dtype) == 0 || signs.dtype == DType::e2m1x2 || signs.dtype == DType::e8m0)
    refuse("the matrix is ", signs.dtype, "; it should be of an integer or floating type");
  if (signs.data == nullptr) refuse("the matrix is a null pointer");
}

double SignMatrix::entry_of(const Tensor& signs, i64 offset) {
  if (FloatFormat::of(signs.dtype) != nullptr) return load_number(signs, offset);
  const int spare_bits = signs.dtype == DType::u8 ? 0 : 64 - 8 * size_of(signs.dtype);
  return static_cast<double>(static_cast<i64>(load_bits(signs, offset) << spare_bits) >> spare_bits);
}

const SignMatrix& SignMatrix::of(const Tensor& signs) {
  if (signs.rank() != 2 || signs.shape[0] != signs.shape[1])
    refuse("the matrix is not square: it has shape ", signs.shape);
  check_order(signs.shape[0]);
  check_entries(signs);
  const auto order = static_cast<int>(signs.shape[0]);
  Signs entries;
  for_each_offset(signs, [&](i64 offset) {
    const double entry = entry_of(signs, offset);
    if (entry != 1 && entry != -1) {
      std::array<char, 32> digits{};
      std::to_chars(digits.data(), &digits.back(), entry);
      refuse("the matrix has ", digits.data(), " in row ", std::ssize(entries) / order, ", column ",
             std::ssize(entries) % order, "; every entry should be exactly 1 or -1");
    }
    entries.push_back(static_cast<std::int8_t>(entry));
  });
  return of(order, std::move(entries));
}

const SignMatrix& SignMatrix::parse(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::optional<i64> order = parse_integer(name.substr(0, colon));
  if (colon == std::string_view::npos || !order)
    refuse("matrix is ", quote(name), "; it should be a HadamardMatrix's name, such as 4:0563");
  check_order(*order);
  const std::string_view digits = name.substr(colon + 1);
  const i64 in_row = ceil_div(*order, 4);
  if (std::ssize(digits) != *order * in_row || digits.find_first_not_of(hex_digits) != std::string_view::npos)
    refuse("matrix is ", quote(name), "; it should have ", *order * in_row, " hexadecimal digits after the colon");
  Signs signs;
  for (i64 at = 0; at < *order * *order; ++at) {
    const i64 row = at / *order, column = at % *order;
    signs.push_back((hex_digits.find(digits[row * in_row + column / 4]) & 8 >> column % 4) != 0 ? -1 : 1);
  }
  return of(static_cast<int>(*order), std::move(signs));
}

const SignMatrix& SignMatrix::paley(int order) { return of(order, paley_signs(order)); }
const SignMatrix& SignMatrix::numbered(i64 id) { return *known[id].load(std::memory_order_acquire); }

int SignMatrix::four_signs(int row, int first) const {
  int bits = 0;
  for (int i = 0; i < 4 && first + i < order; ++i) bits |= signs[row * order + first + i] < 0 ? 8 >> i : 0;
  return bits;
}

const SignMatrix& SignMatrix::transposed() const {
  Signs turned;
  for (int at = 0; at < order * order; ++at) turned.push_back(signs[at % order * order + at / order]);
  return of(order, std::move(turned));
}

int default_order(i64 width) {
  if (is_pow2(width)) return 1;
  if (width < 1) return 0;
  i64 order = width >> std::countr_zero(static_cast<u64>(width));
  if (order > SignMatrix::max_order) return 0;
  for (order *= 4; order <= SignMatrix::max_order; order *= 2) {
    if (has_paley(static_cast<int>(order))) return width % order == 0 ? static_cast<int>(order) : 0;
  }
  return 0;
}

void check_width(std::string_view who, i64 width, const SignMatrix* matrix) {
  if (fits(width, matrix)) return;
  const i64 nearest = nearest_fit(width, matrix);
  if (matrix != nullptr) {
    refuse(who, ": width is ", width, " and the matrix has ", matrix->order,
           " rows; it should be that times a power of two, up to ", max_width, ". The nearest is ", nearest);
  }
  if (width < 1 || width > max_width)
    refuse(who, ": width is ", width, "; it should be from 1 to ", max_width, ". The nearest is ", nearest);
  const i64 least_order = 4 * (width >> std::countr_zero(static_cast<u64>(width)));
  const bool another_may_fit = least_order <= SignMatrix::max_order && width % least_order == 0;
  refuse(who, ": width is ", width, ", which ",
         another_may_fit ? cat("has no default matrix; pass a matrix of ", least_order, " rows")
                         : cat("no matrix of up to ", SignMatrix::max_order, " rows fits"),
         ". The nearest width with a default is ", nearest);
}

}  // namespace rtk
