#include "base/shared_library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "base/text.h"

namespace rtk {
namespace {

constexpr int open_flags = RTLD_NOW | RTLD_LOCAL;

void* open_best(const SharedLibrary::Search& search) {
  std::string cause;
  const auto open = [&](const std::string& path) {
    void* const handle = dlopen(path.c_str(), open_flags);
    if (handle != nullptr) return handle;
    // A file that exists and will not load says more than the many that do not exist.
    const char* const message = dlerror();
    if (cause.empty() || access(path.c_str(), F_OK) == 0) cause = message;
    return handle;
  };

  if (!search.path.empty()) {
    if (void* const handle = open(search.path)) return handle;
    fail(ErrorKind::unavailable, "cannot load ", search.title, " from the path in ", search.variable, ": ", cause);
  }
  for (const std::string& name : search.names) {
    if (void* const handle = dlopen(name.c_str(), open_flags | RTLD_NOLOAD)) return handle;
  }
  for (const std::string& name : search.names) {
    if (void* const handle = open(name)) return handle;
    for (const std::string& folder : search.folders) {
      if (void* const handle = open(cat(folder, '/', name))) return handle;
    }
  }
  fail(ErrorKind::unavailable, "cannot load ", search.title, " (", cause, "); ", search.remedy, ", or set ",
       search.variable);
}

}  // namespace

SharedLibrary::SharedLibrary(const Search& search) : handle_(open_best(search)) {
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) path_ = map->l_name;
}

std::string SharedLibrary::folder() const { return folder_of(path_); }

void* SharedLibrary::symbol(const std::string& name) const {
  void* const address = dlsym(handle_, name.c_str());
  if (address == nullptr)
    fail(ErrorKind::unavailable, path_, " has no ", name, ": it is too old, or the wrong library");
  return address;
}

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

std::string find_file(const std::vector<std::string>& names, const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    for (const std::string& name : names) {
      if (std::string path = cat(folder, '/', name); access(path.c_str(), F_OK) == 0) return path;
    }
  }
  return {};
}

std::vector<std::string> loader_folders() {
  void* const program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof(size) + 1, size);
  if (dlinfo(program, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  std::vector<std::string> folders;
  for (const Dl_serpath& path : std::span(+storage[0].dls_serpath, size.dls_cnt)) folders.emplace_back(path.dls_name);
  return folders;
}

std::string own_folder() {
  Dl_info info{};
  link_map* map = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&own_folder), &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) == 0)
    return ".";
  // The name may be relative to a working folder that the process has left. The origin was made absolute at loading.
  std::array<char, PATH_MAX> origin{};
  const bool is_library = map->l_name[0] != '\0';
  return is_library && dlinfo(map, RTLD_DI_ORIGIN, origin.data()) == 0 ? origin.data() : folder_of(info.dli_fname);
}

std::vector<std::string> toolkit_folders(const char* variable, std::string_view usual, std::string_view subfolder) {
  std::vector<std::string> folders;
  const char* const root = secure_getenv(variable);
  if (root != nullptr && *root != '\0') folders.push_back(cat(root, '/', subfolder));
  folders.push_back(cat(usual, '/', subfolder));
  return folders;
}

}  // namespace rtk
