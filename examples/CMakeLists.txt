# This folder is also a project of its own, which shows how to use an installed librtkernels:
#
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.22)
project(rtkernels_examples LANGUAGES C CXX)

if(NOT TARGET rtkernels::rtkernels)
  find_package(rtkernels 1.0 REQUIRED)
endif()
find_package(Threads REQUIRED)
enable_testing()

function(test_example test name)
  add_test(NAME example.${test} COMMAND example_${name} ${ARGN})
  set_tests_properties(example.${test} PROPERTIES ENVIRONMENT "RTK_CACHE_DIR=${PROJECT_BINARY_DIR}/cache"
                       SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "cannot load NVRTC")
endfunction()

file(GLOB examples CONFIGURE_DEPENDS *.cpp *.c)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name} "${source}")
  set_target_properties(example_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_link_libraries(example_${name} PRIVATE rtkernels::rtkernels Threads::Threads ${CMAKE_DL_LIBS}
                                                $<TARGET_NAME_IF_EXISTS:rtk_host>)
  test_example(${name} ${name})
endforeach()

# The server's other two levels read the manifest that its first records.
set_tests_properties(example.server PROPERTIES FIXTURES_SETUP recorded)
foreach(level warm bundle)
  test_example(server_${level} server ${level})
  set_tests_properties(example.server_${level} PROPERTIES FIXTURES_REQUIRED recorded)
endforeach()
