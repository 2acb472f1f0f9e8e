#include "backends/gpu/rtc.h"

#include "backends/compiling.h"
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

Rtc::Output Rtc::compile(const Program& source, const std::vector<std::string>& flags, bool with_ptx) const {
  std::vector<std::string> paths;
  std::vector<std::string> texts;
  for (const SourceFile& header : source.headers) {
    paths.emplace_back(header.path);
    texts.emplace_back(header.text);
  }
  Handle program = nullptr;
  create_(&program, source.text.c_str(), "kernel.cu", static_cast<int>(paths.size()), c_strings(texts).data(),
          c_strings(paths).data());
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, destroy_.unchecked);

  int status = 0;
  on_large_stack(
      [&] { status = compile_.unchecked(program, static_cast<int>(flags.size()), c_strings(flags).data()); });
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
