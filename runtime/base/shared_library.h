// A vendor library, opened at run time and never closed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rtk {

class SharedLibrary {
 public:
  struct Search {
    std::string_view title;              // "NVRTC"
    std::string_view variable;           // The environment variable that can give its path.
    std::string path;                    // If set, nothing else is tried.
    std::vector<std::string> names;      // File names, best first.
    std::vector<std::string> folders{};  // Tried after the dynamic loader's own search.
    std::string remedy = "install it";   // What the error advises if none of them loads.
  };

  /// A copy that is already in the process wins. Failure is ErrorKind::unavailable.
  explicit SharedLibrary(const Search& search);

  /// Sets a function pointer, or throws if the library is too old to have the function.
  template <typename Function>
  void bind(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

  const std::string& path() const { return path_; }
  std::string folder() const;

 private:
  void* symbol(const std::string& name) const;

  void* handle_ = nullptr;
  std::string path_;
};

std::string folder_of(const std::string& path);

/// The first of `names` that is a file in one of `folders`, or empty.
std::string find_file(const std::vector<std::string>& names, const std::vector<std::string>& folders);

/// Where the dynamic loader looks, leaving aside its cache.
std::vector<std::string> loader_folders();

/// The folder of the file that holds this code.
std::string own_folder();

/// `$variable/subfolder` if the variable is set, then `usual/subfolder`.
std::vector<std::string> toolkit_folders(const char* variable, std::string_view usual, std::string_view subfolder);

}  // namespace rtk
