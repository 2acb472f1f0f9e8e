find_package(GTest REQUIRED)
find_library(RTK_BOOST_CONTEXT libboost_context.a REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS support/*.cpp emulator/*.cpp unit/*.cpp device/*.cpp process/*.cpp)
add_executable(rtk_tests ${test_sources})
file(RELATIVE_PATH build_to_source "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
target_include_directories(rtk_tests PRIVATE .)
set(RTK_TEST_CACHE test-cache CACHE STRING "The tests' kernel cache, relative to the build folder")
target_compile_definitions(rtk_tests PRIVATE RTK_BUILD_TO_SOURCE="${build_to_source}" RTK_TEST_CACHE="${RTK_TEST_CACHE}")
if(RTK_SANITIZE)
  target_compile_definitions(rtk_tests PRIVATE RTK_SANITIZED)
  target_precompile_headers(rtk_tests PRIVATE support/rig.h <rt/rtkernels.h> <filesystem>)
endif()
target_compile_options(rtk_tests PRIVATE -O0)  # The work is done in the library and the emulator.
set_source_files_properties(emulator/machine.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(rtk_tests PRIVATE rtk_objects GTest::gtest "${RTK_BOOST_CONTEXT}")
add_dependencies(rtk_tests rtk)

# Ranks that poll take ten times as long, or time out, when they share their cores with another test.
set(alone "*RandomSizes*:*ComesLate*")
gtest_discover_tests(rtk_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "-${alone}")
gtest_discover_tests(rtk_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "${alone}" PROPERTIES RUN_SERIAL ON)

# One test checks the hand-written driver declarations against the toolkit's header, if there is one.
find_path(RTK_CUDA_INCLUDE cuda.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(RTK_CUDA_INCLUDE)
  set_source_files_properties(process/declarations_test.cpp PROPERTIES COMPILE_OPTIONS "-idirafter${RTK_CUDA_INCLUDE}"
                              SKIP_PRECOMPILE_HEADERS ON)
endif()

add_subdirectory(stand_ins)
if(NOT RTK_SANITIZE)  # Those builds make only rtk_tests and the fuzzer.
  add_subdirectory(release)
endif()

option(RTK_FUZZ "Build the fuzzer; needs clang and RTK_SANITIZE=address,undefined" OFF)
if(RTK_FUZZ)
  add_subdirectory(fuzz)
endif()
