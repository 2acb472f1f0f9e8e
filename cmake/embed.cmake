# Writes OUTPUT, a C++ file that holds every file under ROOT. Run with `cmake -P`.
file(GLOB_RECURSE paths RELATIVE "${ROOT}" "${ROOT}/*.h" "${ROOT}/*.cuh")
list(SORT paths)
set(code "// Generated from templates/.\n#include \"core/source.h\"\n\n")
string(APPEND code "std::span<const rtk::SourceFile> rtk::embedded_templates() {\n")
# A literal with the suffix `sv` knows its length. Counting the characters would pass clang's limit on constexpr steps.
string(APPEND code "  using namespace std::string_view_literals;\n")
string(APPEND code "  static constexpr SourceFile files[] = {\n")
foreach(path IN LISTS paths)
  file(READ "${ROOT}/${path}" text)
  string(APPEND code "      {\"${path}\", R\"rtkernels(${text})rtkernels\"sv},\n")
endforeach()
string(APPEND code "  };\n  return files;\n}\n")
file(WRITE "${OUTPUT}" "${code}")
