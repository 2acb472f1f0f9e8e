#include "ops/rows/matrix/paley.h"

namespace rtk {
namespace {

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

bool has_first(int order) { return order % 4 == 0 && is_prime(order - 1); }
bool has_second(int order) { return order % 8 == 4 && is_prime(order / 2 - 1); }

/// 1 for a square modulo a prime, -1 for any other number, and 0 for 0.
class Character {
 public:
  explicit Character(int prime) : prime_(prime), values_(prime, -1) {
    for (int root = 1; root < prime; ++root) values_[root * root % prime] = 1;
    values_[0] = 0;
  }

  int operator()(int difference) const { return values_[(difference + prime_) % prime_]; }

 private:
  int prime_;
  std::vector<int> values_;
};

int first_entry(int row, int column, const Character& character) {
  if (column == 0 || row == column) return 1;
  return row == 0 ? -1 : character(row - column);
}

/// Each entry of a symmetric conference matrix becomes a block of 2 by 2.
int second_entry(int row, int column, const Character& character) {
  const int i = row / 2, j = column / 2;
  if (i == j) return row % 2 == 0 && column % 2 == 0 ? 1 : -1;
  const int conference = i == 0 || j == 0 ? 1 : character(i - j);
  return row % 2 == 1 && column % 2 == 1 ? -conference : conference;
}

}  // namespace

bool has_paley(int order) { return order == 1 || has_first(order) || has_second(order); }

std::vector<std::int8_t> paley_signs(int order) {
  if (order == 1) return {1};
  const Character character(has_first(order) ? order - 1 : order / 2 - 1);
  const auto entry = has_first(order) ? first_entry : second_entry;
  std::vector<std::int8_t> signs;
  for (int row = 0; row < order; ++row) {
    for (int column = 0; column < order; ++column)
      signs.push_back(static_cast<std::int8_t>(entry(row, column, character)));
  }
  return signs;
}

}  // namespace rtk
