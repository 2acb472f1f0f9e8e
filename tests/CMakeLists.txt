find_package(GTest REQUIRED)
find_library(RTK_BOOST_CONTEXT libboost_context.a REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS support/*.cpp emulator/*.cpp unit/*.cpp device/*.cpp process/*.cpp)
add_executable(rtk_tests ${test_sources})
file(RELATIVE_PATH build_to_source "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
target_include_directories(rtk_tests PRIVATE .)
target_compile_definitions(rtk_tests PRIVATE RTK_BUILD_TO_SOURCE="${build_to_source}" $<$<BOOL:${RTK_SANITIZE}>:RTK_SANITIZED>)
target_compile_options(rtk_tests PRIVATE -O0)  # The work is done in the library and the emulator.
set_source_files_properties(emulator/machine.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(rtk_tests PRIVATE rtk_objects GTest::gtest "${RTK_BOOST_CONTEXT}")
add_dependencies(rtk_tests rtk)
gtest_discover_tests(rtk_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
