// XXH3-128, for cache keys and checksums.
#pragma once

#include <compare>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/types.h"

namespace rtk {

struct Hash {
  u64 high = 0;
  u64 low = 0;

  /// 32 lower-case digits.
  std::string hex() const;

  friend auto operator<=>(const Hash&, const Hash&) = default;
};

Hash hash_bytes(std::string_view bytes);

/// Hashes a sequence, so that moving a byte from one part to its neighbour changes the result.
Hash hash_parts(std::initializer_list<std::string_view> parts);

}  // namespace rtk
