// The parts of the DLPack ABI, major version 1, that a consumer reads.
#pragma once

#include <cstdint>

namespace rtpy::dlpack {

constexpr std::uint32_t major_version = 1;
constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t copied_flag = 2;

enum class DeviceType : std::int32_t { cpu = 1, cuda = 2, cuda_host = 3, rocm = 10, rocm_host = 11, cuda_managed = 13 };

enum class TypeCode : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  floating = 2,
  bfloat = 4,
  e4m3fn = 10,
  e4m3fnuz = 11,
  e5m2 = 12,
  e5m2fnuz = 13,
};

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

struct Tensor {
  void* data;
  DeviceType device_type;
  std::int32_t device_index;
  std::int32_t rank;
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct VersionedTensor {
  Version version;
  void* context;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

/// What a tensor type's `__dlpack_c_exchange_api__` points to. A function that fails sets a Python exception.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void (*allocate)();
  int (*export_tensor)(void* object, VersionedTensor** out);
};

}  // namespace rtpy::dlpack
