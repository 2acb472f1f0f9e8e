# Holds today's library to what the releases promised. Only the last one's headers are kept.
file(GLOB archive CONFIGURE_DEPENDS */include.tar.gz)
file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${CMAKE_CURRENT_BINARY_DIR}/released")
add_custom_target(rtk_release_tests)

function(add_release_test name)
  add_test(NAME release.${name} COMMAND ${ARGN})
  set_tests_properties(release.${name} PROPERTIES SKIP_RETURN_CODE 77
                       ENVIRONMENT "RTK_CACHE_DIR=${PROJECT_BINARY_DIR}/${RTK_TEST_CACHE};RTK_TUNING_FILE=;RTK_BUNDLE=")
endfunction()

set(in_empty_folder [[folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT && cd "$folder" && "$0"]])

# Builds a release's program against the `released` headers, or `todays`, and runs it with today's library.
function(add_program source headers)
  string(REPLACE / . name ${source}.with_${headers}_headers)
  string(MAKE_C_IDENTIFIER release_${name} target)
  add_executable(${target} "${source}")
  add_dependencies(rtk_release_tests ${target})
  set_target_properties(${target} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -O0 -UNDEBUG)  # The programs check with assert.
  target_link_libraries(${target} PRIVATE rtkernels rtk_warnings)
  if(NOT headers STREQUAL "todays")
    target_include_directories(${target} BEFORE PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${headers}/include")
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # So clang-tidy never reads old headers.
  endif()
  add_release_test(${name} sh -c "${in_empty_folder}" $<TARGET_FILE:${target}>)
endfunction()

file(GLOB programs CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */program.c */program.cpp)
foreach(program IN LISTS programs)
  add_program(${program} released)
  add_program(${program} todays)
endforeach()

add_executable(rtk_digests digests/case.cpp digests/main.cpp digests/ops.cpp digests/recipes.cpp digests/rows.cpp)
add_dependencies(rtk_release_tests rtk_digests)
target_compile_options(rtk_digests PRIVATE -O0)  # Its time goes on compiling kernels.
target_link_libraries(rtk_digests PRIVATE rtkernels rtk_host)

file(GLOB recorded CONFIGURE_DEPENDS */digests.txt)
foreach(backend cpu cuda hip)
  add_release_test(digests.${backend} rtk_digests ${backend} ${recorded})
endforeach()

file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/wrong_digest.txt" "0123456789abcdef copy dtype=u8 m=1 n=16\n")
add_release_test(digests.a_wrong_one_fails rtk_digests cpu "${CMAKE_CURRENT_BINARY_DIR}/wrong_digest.txt")
set_tests_properties(release.digests.a_wrong_one_fails PROPERTIES WILL_FAIL ON)
