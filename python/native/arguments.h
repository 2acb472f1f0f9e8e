// Turns the Python arguments of one call into the library's tensors and launch options.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory>

#include "dlpack.h"
#include "rt/rtkernels.h"

namespace rtpy {

namespace nb = nanobind;

/// Keeps every tensor's memory alive for as long as it lives. It needs the GIL.
class Arguments {
 public:
  /// `lead` is the tensor whose framework says which stream is current. `options` holds the launch keywords.
  Arguments(const char* op, const char* lead_name, nb::handle lead, const nb::dict& options);

  rt::Tensor tensor(const char* name, nb::handle object);
  rt::Tensor optional(const char* name, nb::handle object) {
    return object.is_none() ? rt::Tensor{} : tensor(name, object);
  }
  rt::ScaleVectors vectors(const char* name, nb::handle objects);

  const rt::Tensor& lead() const { return lead_; }
  const rt::Launch& launch() const { return launch_; }

 private:
  struct Release {
    void operator()(dlpack::VersionedTensor* tensor) const {
      if (tensor->deleter != nullptr) tensor->deleter(tensor);
    }
  };
  struct Owner {
    std::unique_ptr<dlpack::VersionedTensor, Release> exported;
    nb::object capsule;
  };
  static constexpr int most_tensors = 6;

  void read_options(const nb::dict& options);
  rt::Tensor view(const char* name, const dlpack::VersionedTensor& from) const;
  rt::Tensor view(const char* name, const dlpack::Tensor& from) const;
  [[noreturn]] void refuse(const char* name, const std::string& why) const;

  const char* op_;
  std::array<Owner, most_tensors> owners_;
  std::size_t used_ = 0;
  nb::object stream_;
  rt::Tensor lead_;
  rt::Launch launch_;
};

}  // namespace rtpy
