// The interface of librtkernels_llvm.so. LLVM lives there so that only a process that uses the CPU loads it.
#pragma once

#include <cstddef>

namespace rtk {

struct LlvmPlugin {
  static constexpr int current_interface = 2;
  static constexpr const char* entry_point = "rtk_llvm_plugin";

  /// Receives a result, or the reason for a failure.
  struct Sink {
    void* user;
    void (*write)(void* user, const char* bytes, std::size_t size);
  };

  struct File {
    const char* path;
    const char* text;
    std::size_t size;
  };

  int interface;
  const char* version;
  const char* triple;
  const char* cpu;
  const char* features;

  /// Compiles the first of `files`, which may include the others. `flags` are those of `clang -cc1`, and end with a
  /// null. The result is an object file, or assembly text.
  bool (*compile)(const File* files, std::size_t file_count, const char* const* flags, bool assembly, Sink result);

  /// Links an object file into the process for good. Null if that fails.
  void* (*load)(const char* object, std::size_t size, const char* symbol, Sink failure);
};

}  // namespace rtk
