# A short, seeded run of libFuzzer. For a long one, give bin/rtk_fuzz an empty folder and then the seeds.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR NOT RTK_SANITIZE MATCHES address)
  message(FATAL_ERROR "RTK_FUZZ needs clang and RTK_SANITIZE=address,undefined")
endif()

# Only the readers report their coverage, which would slow the references that other tests of this build run.
set(runtime "${PROJECT_SOURCE_DIR}/runtime")
file(GLOB readers "${runtime}/base/text*.cpp" "${runtime}/cache/*.cpp" "${runtime}/core/problem.cpp"
     "${runtime}/core/manifest.cpp")
set_property(SOURCE ${readers} TARGET_DIRECTORY rtk_objects APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
set_property(SOURCE ${readers} TARGET_DIRECTORY rtk_objects PROPERTY SKIP_PRECOMPILE_HEADERS ON)

add_executable(rtk_fuzz readers.cpp)
target_link_libraries(rtk_fuzz PRIVATE rtk_objects)
target_link_options(rtk_fuzz PRIVATE -fsanitize=fuzzer)

file(GLOB seeds CONFIGURE_DEPENDS seeds/*)
list(JOIN seeds , seeds)
add_test(NAME Fuzz.Readers COMMAND rtk_fuzz -seed=1 -runs=4000 -max_len=512 "-seed_inputs=${seeds}")
set_tests_properties(Fuzz.Readers PROPERTIES COST 100)  # The longest goes first.
