# librtkernels_llvm.so: the CPU backend's compiler. LLVM's own CMake packages are not used, because they fail unless
# every tool of the release is installed.
set(RTK_CPU AUTO CACHE STRING "Build the CPU backend: ON, OFF, or AUTO to do so if LLVM 19 or later is found")
if(NOT RTK_CPU)
  return()
endif()

find_program(RTK_LLVM_CONFIG NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config)
if(RTK_LLVM_CONFIG)
  execute_process(COMMAND "${RTK_LLVM_CONFIG}" --version --includedir --libdir
                  OUTPUT_VARIABLE about OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE "\n" ";" about "${about}")
  list(POP_FRONT about llvm_version llvm_include llvm_lib)
  find_library(RTK_LLVM_LIBRARY LLVM PATHS "${llvm_lib}" NO_DEFAULT_PATH)
  find_library(RTK_CLANG_LIBRARY clang-cpp PATHS "${llvm_lib}" NO_DEFAULT_PATH)
endif()
if(llvm_version VERSION_LESS 19 OR NOT RTK_LLVM_LIBRARY OR NOT RTK_CLANG_LIBRARY
   OR NOT EXISTS "${llvm_include}/clang/Tooling/Tooling.h")
  set(lack "The CPU backend needs LLVM and clang 19 or later with their headers; tools/setup.sh installs them")
  if(NOT RTK_CPU STREQUAL AUTO)
    message(FATAL_ERROR "${lack}")
  endif()
  message(WARNING "${lack}. Building for GPUs only.")
  return()
endif()

add_library(rtkernels_llvm MODULE runtime/backends/cpu/plugin_compile.cpp runtime/backends/cpu/plugin_load.cpp)
target_include_directories(rtkernels_llvm PRIVATE runtime)
target_include_directories(rtkernels_llvm SYSTEM PRIVATE "${llvm_include}")
target_compile_options(rtkernels_llvm PRIVATE -fno-rtti -O1 -g0)
target_link_libraries(rtkernels_llvm PRIVATE rtk_warnings "${RTK_CLANG_LIBRARY}" "${RTK_LLVM_LIBRARY}")
target_link_options(rtkernels_llvm PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map")
set_target_properties(rtkernels_llvm PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(rtkernels rtkernels_llvm)
