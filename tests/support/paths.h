// Where tests find things, whichever folder the tree was built in or copied to.
#pragma once

#include <string>

namespace test {

/// Under the build folder that holds this program.
std::string build_path(const std::string& relative);

std::string source_path(const std::string& relative);

/// A folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + '/' + name; }

 private:
  std::string path_;
};

std::string contents(const std::string& path);
void write(const std::string& path, const std::string& bytes);

}  // namespace test
