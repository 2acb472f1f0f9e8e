cmake_minimum_required(VERSION 3.22)
project(rtkernels VERSION 1.2.0 LANGUAGES C CXX
        DESCRIPTION "Memory-bound GPU and CPU kernels, compiled on demand, cached and tuned")

include(GNUInstallDirs)
option(RTK_WERROR "Treat warnings as errors" OFF)
set(RTK_SANITIZE "" CACHE STRING "Sanitizers for host code, as for -fsanitize")
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and examples" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# These are used as headers only, so the library needs none of them at run time.
set(third_party "")
foreach(header spdlog/logger.h xxhash.h nlohmann/json.hpp CLI/CLI.hpp)
  string(MAKE_C_IDENTIFIER "RTK_FOLDER_OF_${header}" folder)
  find_path(${folder} "${header}")
  if(NOT ${folder})
    message(FATAL_ERROR "The header ${header} is missing; tools/setup.sh installs what the build needs")
  endif()
  list(APPEND third_party "${${folder}}")
endforeach()
find_package(Threads REQUIRED)

add_library(rtk_warnings INTERFACE)
target_compile_options(rtk_warnings INTERFACE -Wall -Wextra -Wno-unknown-pragmas -Wno-missing-field-initializers
                       $<$<BOOL:${RTK_WERROR}>:-Werror> "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=")
add_library(rtk_host INTERFACE)
target_link_libraries(rtk_host INTERFACE rtk_warnings Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(rtk_host SYSTEM INTERFACE ${third_party})
if(RTK_SANITIZE)
  target_compile_options(rtk_host INTERFACE -fsanitize=${RTK_SANITIZE} -fno-sanitize-recover=all)
  # That check reads the bytes before a function, which a JIT kernel does not have.
  target_compile_options(rtk_host INTERFACE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  target_link_options(rtk_host INTERFACE -fsanitize=${RTK_SANITIZE})
endif()

file(GLOB_RECURSE templates CONFIGURE_DEPENDS templates/*)
add_custom_command(OUTPUT templates.cpp DEPENDS cmake/embed.cmake ${templates}
                   COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}/templates" -DOUTPUT=templates.cpp
                           -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake" VERBATIM)

# The objects are a target of their own so that tests can reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/*.cpp)
list(FILTER sources EXCLUDE REGEX "/plugin_[a-z]*\\.cpp$")
add_library(rtk_objects OBJECT ${sources} "${PROJECT_BINARY_DIR}/templates.cpp")
target_include_directories(rtk_objects PUBLIC include runtime templates)
target_compile_definitions(rtk_objects PRIVATE RTK_VERSION="${PROJECT_VERSION}" FMT_HEADER_ONLY)
target_compile_options(rtk_objects PUBLIC -ffp-contract=off)
target_link_libraries(rtk_objects PUBLIC rtk_host)

# NVTX 3 is a header too, but Debian has no package of it. It comes from NVIDIA's wheel, which tools/setup.sh or pip has
# installed, or else from a CUDA toolkit. Only one file sees that folder.
find_path(RTK_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS "${PROJECT_SOURCE_DIR}/.deps/nvtx"
          PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES nvidia/nvtx/include include)
if(RTK_NVTX_INCLUDE)
  set_source_files_properties(runtime/base/trace.cpp PROPERTIES COMPILE_OPTIONS "-idirafter${RTK_NVTX_INCLUDE}"
                              SKIP_PRECOMPILE_HEADERS ON)
else()
  message(WARNING "The header nvtx3/nvToolsExt.h is missing, so profilers will show no ranges; see docs/building.md")
endif()
if(RTK_SANITIZE)  # These builds are unoptimised, so most of their time would go on headers.
  target_precompile_headers(rtk_objects PRIVATE runtime/engine/engine.h <chrono> <filesystem> <cmath>)
endif()

add_library(rtkernels SHARED)
add_library(rtkernels::rtkernels ALIAS rtkernels)
target_link_libraries(rtkernels PRIVATE rtk_objects)
target_include_directories(rtkernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(rtkernels INTERFACE cxx_std_20)
# nodelete: worker threads and fork handlers point into the library.
target_link_options(rtkernels PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map" LINKER:-z,nodelete)
set_target_properties(rtkernels PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

include(cmake/llvm_plugin.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS tools/rtk/*.cpp)
add_executable(rtk ${cli_sources})
# Nothing in it is hot, and its headers are slow to optimise.
if(RTK_SANITIZE)
  target_compile_options(rtk PRIVATE -O0)
else()
  target_compile_options(rtk PRIVATE -O1)
endif()
target_link_libraries(rtk PRIVATE rtkernels rtk_host)

option(RTK_PYTHON "Build and install the Python package's binaries instead of a prefix" OFF)
if(RTK_PYTHON OR SKBUILD)
  include(cmake/python.cmake)
else()
  include(cmake/install.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)

  # It times the library against the bare driver, so it needs the internals.
  add_executable(rtk_host_bench tools/bench/host.cpp)
  target_link_libraries(rtk_host_bench PRIVATE rtk_objects)
endif()
