#include "backends/gpu/rtc.h"

#include "base/files.h"

namespace rtk {
namespace {

std::string read_output(const Entry<void*, std::size_t*>& size_of_it, const Entry<void*, char*>& get, void* program) {
  std::size_t size = 0;
  size_of_it(program, &size);
  std::string bytes(size, '\0');
  if (size > 0) get(program, bytes.data());
  return bytes;
}

std::string as_text(const std::string& bytes) { return bytes.substr(0, bytes.find('\0')); }

}  // namespace

Rtc::Rtc(const SharedLibrary::Search& search, DeviceKind kind) : Vendor(search), is_cuda_(kind == DeviceKind::cuda) {
  library.bind(status_text_, either("nvrtcGetErrorString", "hiprtcGetErrorString"));
  get_version_(&major_, &minor_);
  version_ = cat(search.title, ' ', major_, '.', minor_, " (a build of ", size_of_file(library.path()), " bytes)");
}

void Rtc::fail_in(const char* name, int status) const {
  fail(ErrorKind::compile, name, " failed: ", status_text_(status));
}

Rtc::Output Rtc::compile(const std::string& source, const std::vector<std::string>& flags, bool with_ptx) const {
  Program program = nullptr;
  create_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, destroy_.unchecked);

  std::vector<const char*> options;
  options.reserve(flags.size());
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const int status = compile_.unchecked(program, static_cast<int>(options.size()), options.data());
  Output output;
  output.log = as_text(read_output(log_size_, log_, program));
  if (status != 0) {
    fail(ErrorKind::compile, version_, " failed with ", status_text_(status),
         trim(output.log).empty() ? " and no log; is TMPDIR a folder that can be written?" : ":\n", trim(output.log));
  }
  output.code = read_output(code_size_, code_, program);
  if (with_ptx) output.ptx = as_text(read_output({this, "nvrtcGetPTXSize"}, {this, "nvrtcGetPTX"}, program));
  return output;
}

}  // namespace rtk
