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

file(GLOB examples CONFIGURE_DEPENDS *.cpp *.c)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name} "${source}")
  set_target_properties(example_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_link_libraries(example_${name} PRIVATE rtkernels::rtkernels Threads::Threads ${CMAKE_DL_LIBS}
                                                $<TARGET_NAME_IF_EXISTS:rtk_host>)
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES ENVIRONMENT "RTK_CACHE_DIR=${PROJECT_BINARY_DIR}/cache"
                       SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "cannot load NVRTC")
endforeach()
