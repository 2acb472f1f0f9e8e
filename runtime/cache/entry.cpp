#include "cache/entry.h"

#include <array>
#include <cstring>

#include "base/files.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr std::array<char, 8> magic{'r', 't', 'k', 'e', 'n', 't', 'r', 'y'};

/// Followed by the description, the binary, and the hash of all before it.
struct Header {
  std::array<char, 8> magic;
  u32 version;
  u32 description_bytes;
  Hash key;
};
static_assert(sizeof(Header) == 32 && std::endian::native == std::endian::little);

template <typename Value>
std::string_view bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

std::string CacheEntry::encode() const {
  const Header header{magic, format_version, static_cast<u32>(description.size()), key};
  const std::string body = cat(bytes_of(header), description, binary);
  return cat(body, bytes_of(hash_bytes(body)));
}

std::optional<CacheEntry> CacheEntry::decode(std::string_view bytes) {
  if (bytes.size() < sizeof(Header) + sizeof(Hash)) return std::nullopt;
  std::string_view body = bytes.substr(0, bytes.size() - sizeof(Hash));
  if (bytes.substr(body.size()) != bytes_of(hash_bytes(body))) return std::nullopt;

  Header header{};
  std::memcpy(static_cast<void*>(&header), body.data(), sizeof(header));
  body.remove_prefix(sizeof(header));
  if (header.magic != magic || header.version != format_version || header.description_bytes > body.size()) {
    return std::nullopt;
  }
  return CacheEntry{header.key, std::string(body.substr(0, header.description_bytes)),
                    std::string(body.substr(header.description_bytes))};
}

std::optional<CacheEntry> CacheEntry::read(const std::string& folder, std::string_view key_digits) {
  try {
    std::optional<CacheEntry> entry = decode(read_file(path(folder, key_digits), max_bytes));
    return entry && entry->key.hex() == key_digits ? entry : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string CacheEntry::path(const std::string& folder, std::string_view key_digits) {
  return cat(folder, '/', key_digits, suffix);
}

bool CacheEntry::is_file_name(std::string_view name) {
  constexpr std::size_t digits = 2 * sizeof(Hash);
  return name.find_first_not_of("0123456789abcdef") == digits && name.substr(digits) == suffix;
}

}  // namespace rtk
