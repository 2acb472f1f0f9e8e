#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace rtk {

std::string Hash::hex() const {
  std::string digits;
  for (const u64 half : {high, low}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(half >> shift) % 16];
  }
  return digits;
}

Hash hash_bytes(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.empty() ? "" : bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

Hash hash_parts(std::initializer_list<std::string_view> parts) {
  std::string digests;
  for (const std::string_view part : parts) digests += hash_bytes(part).hex();
  return hash_bytes(digests);
}

}  // namespace rtk
