#include "case.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <sstream>

namespace digests {
namespace {

using rt::DType;
using u64 = std::uint64_t;

/// Bit patterns are built from integers, so that no input depends on the host's floating point.
struct Format {
  const char* name;
  DType dtype;
  int mantissa_bits = 0;  // 0 for a type whose bits are all drawn at random.

  u64 sign() const { return u64{1} << (8 * size_of(dtype) - 1); }
  u64 top_exponent() const { return (sign() - 1) >> mantissa_bits; }
  u64 infinity() const { return top_exponent() << mantissa_bits; }

  bool is_nan(u64 bits) const {
    // The fnuz types have only one NaN, so there is nothing to make the same.
    if (mantissa_bits == 0 || dtype == DType::e4m3fnuz || dtype == DType::e5m2fnuz) return false;
    const u64 magnitude = bits & (sign() - 1);
    return dtype == DType::e4m3 ? magnitude == sign() - 1 : magnitude > infinity();
  }
};

constexpr Format formats[] = {{"u8", DType::u8},
                              {"i8", DType::i8},
                              {"i16", DType::i16},
                              {"i32", DType::i32},
                              {"i64", DType::i64},
                              {"e4m3", DType::e4m3, 3},
                              {"e5m2", DType::e5m2, 2},
                              {"e4m3fnuz", DType::e4m3fnuz, 3},
                              {"e5m2fnuz", DType::e5m2fnuz, 2},
                              {"f16", DType::f16, 10},
                              {"bf16", DType::bf16, 7},
                              {"f32", DType::f32, 23},
                              {"f64", DType::f64, 52},
                              {"e2m1x2", DType::e2m1x2},
                              {"e8m0", DType::e8m0}};

const Format& format_of(DType dtype) {
  for (const Format& format : formats) {
    if (format.dtype == dtype) return format;
  }
  throw std::runtime_error("a tensor of the case has no type");
}

enum class Fill { ordinary, tiny, huge, zero, special, bits };
const std::map<std::string, Fill> fills{{"", Fill::ordinary}, {"tiny", Fill::tiny},       {"huge", Fill::huge},
                                        {"zero", Fill::zero}, {"special", Fill::special}, {"bits", Fill::bits}};

u64 draw(const Format& format, Fill fill, std::mt19937_64& random) {
  const u64 bits = random();
  if (fill == Fill::bits || format.mantissa_bits == 0) return bits;
  const u64 dice = random();
  const u64 sign = bits & format.sign();
  const u64 mantissa = bits & ((u64{1} << format.mantissa_bits) - 1);
  const auto with_exponent = [&](u64 exponent) { return sign | exponent << format.mantissa_bits | mantissa; };
  if (fill == Fill::zero) return sign;
  if (fill == Fill::tiny) return with_exponent(dice % 3);  // A third are subnormal.
  if (fill == Fill::huge) return with_exponent(format.top_exponent() - 1 - dice % 3);
  if (fill == Fill::special) {
    // An infinity or a NaN spoils a whole row of a rotation or a norm, so they are rare enough to spare most rows.
    const u64 kind = (dice >> 32) % 1024;
    if (kind == 0) return sign | format.infinity();
    if (kind == 1) return with_exponent(format.top_exponent()) | 1;
    if (kind < 256) return sign;
  }
  return with_exponent(format.top_exponent() / 2 - 5 + dice % 8);  // From 2^-5 up to 2^3.
}

}  // namespace

Case::Case(const std::string& line, const Machine& machine)
    : machine_(machine), random_(XXH3_64bits(line.data(), line.size())) {
  std::istringstream words(line);
  words >> op_;
  for (std::string word; words >> word;) fields_[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
}

std::string Case::text(const std::string& field) const { return fields_.contains(field) ? fields_.at(field) : ""; }

DType Case::dtype(const std::string& field) const {
  for (const Format& format : formats) {
    if (text(field) == format.name) return format.dtype;
  }
  return {};
}

/// A "padded" tensor has 16 unused elements before each row, which keeps aligned rows aligned. An "unaligned" one has
/// one. A "strided" one also skips every other column.
rt::Tensor Case::make(DType dtype, const rt::Dims& shape, const std::string& fill, const std::string& layout) {
  const std::map<std::string, int> gaps{{"", 0}, {"padded", 16}, {"unaligned", 1}, {"strided", 1}};
  const int gap = gaps.at(layout);
  rt::Dims strides = shape;
  std::int64_t step = layout == "strided" ? 2 : 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step = step * shape[axis] + gap;
  }

  const Format& format = format_of(dtype);
  const Fill kind = fills.at(fill);
  const int size = size_of(dtype);
  std::vector<std::byte> bytes((gap + step) * size);
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const u64 bits = draw(format, kind, random_);
    std::memcpy(&bytes[at], &bits, size);
  }
  void* const first = static_cast<std::byte*>(holding(dtype, shape, bytes).data) + gap * size;
  return {first, dtype, shape, strides, machine_.device};
}

rt::Tensor Case::holding(DType dtype, const rt::Dims& shape, std::span<const std::byte> bytes) {
  buffers_.push_back({machine_.upload(bytes), dtype, bytes.size()});
  return {buffers_.back().memory.get(), dtype, shape, machine_.device};
}

rt::Tensor Case::constant(float value) {
  constants_.push_back(machine_.upload(std::as_bytes(std::span(&value, 1))));
  return {constants_.back().get(), DType::f32, {1}, machine_.device};
}

u64 Case::digest(bool exact_nans) const {
  u64 digest = 0;
  for (const Buffer& buffer : buffers_) {
    std::vector<std::byte> bytes(buffer.bytes);
    machine_.download(bytes, buffer.memory.get());
    const Format& format = format_of(buffer.dtype);
    const int size = size_of(buffer.dtype);
    for (std::size_t at = 0; !exact_nans && at < bytes.size(); at += size) {
      u64 bits = 0;
      std::memcpy(&bits, &bytes[at], size);
      if (format.is_nan(bits)) std::memset(&bytes[at], 0xff, size);
    }
    digest = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
  }
  return digest;
}

}  // namespace digests
