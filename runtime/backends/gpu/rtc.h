// NVRTC and hipRTC, which have the same calls under different prefixes.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/entry.h"
#include "core/source.h"

namespace rtk {

class Rtc : public Vendor {
  bool is_cuda_;
  const char* either(const char* nvrtc, const char* hiprtc) const { return is_cuda_ ? nvrtc : hiprtc; }

 public:
  struct Output {
    std::string code;
    std::string log;
    std::string ptx;  // From NVRTC, if asked for.
  };

  Rtc(const SharedLibrary::Search& search, DeviceKind kind);

  [[noreturn]] void fail_in(const char* name, int status) const override;

  /// Failure is ErrorKind::compile, with the log.
  Output compile(const Program& source, const std::vector<std::string>& flags, bool with_ptx = false) const;

  /// The API gives no patch level, so the size of the library's file tells two builds apart.
  const std::string& version() const { return version_; }
  int major() const { return major_; }
  int minor() const { return minor_; }

 private:
  using Handle = void*;

  const char* (*status_text_)(int) = nullptr;
  Entry<int*, int*> get_version_{this, either("nvrtcVersion", "hiprtcVersion")};
  Entry<Handle*, const char*, const char*, int, const char**, const char**> create_{
      this, either("nvrtcCreateProgram", "hiprtcCreateProgram")};
  Entry<Handle*> destroy_{this, either("nvrtcDestroyProgram", "hiprtcDestroyProgram")};
  Entry<Handle, int, const char**> compile_{this, either("nvrtcCompileProgram", "hiprtcCompileProgram")};
  Entry<Handle, std::size_t*> log_size_{this, either("nvrtcGetProgramLogSize", "hiprtcGetProgramLogSize")};
  Entry<Handle, char*> log_{this, either("nvrtcGetProgramLog", "hiprtcGetProgramLog")};
  Entry<Handle, std::size_t*> code_size_{this, either("nvrtcGetCUBINSize", "hiprtcGetCodeSize")};
  Entry<Handle, char*> code_{this, either("nvrtcGetCUBIN", "hiprtcGetCode")};

  int major_ = 0;
  int minor_ = 0;
  std::string version_;
};

}  // namespace rtk
