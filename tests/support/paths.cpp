#include "support/paths.h"

#include <cstdlib>
#include <filesystem>

#include "base/files.h"

namespace test {

namespace fs = std::filesystem;

std::string build_path(const std::string& relative) {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

std::string source_path(const std::string& relative) { return build_path(RTK_BUILD_TO_SOURCE "/" + relative); }

TemporaryFolder::TemporaryFolder() : path_(fs::temp_directory_path() / "rtkernels-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) rtk::fail_on_file("create", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string contents(const std::string& path) { return rtk::read_file(path, INT32_MAX); }

void write(const std::string& path, const std::string& bytes) { rtk::replace_file(path, bytes, rtk::Readers::shared); }

}  // namespace test
