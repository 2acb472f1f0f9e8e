# The binary half of the Python package: the extension, the library with its plug-in, and rtk, all in one folder.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cpp)
nanobind_add_module(_native NB_DOMAIN rtkernels NB_SUPPRESS_WARNINGS ${native_sources})
target_link_libraries(_native PRIVATE rtkernels rtk_warnings)
# With a RUNPATH the loader would ignore the interpreter's RPATH. In a conda environment that loads the system's older
# libstdc++, and a later `import torch` fails.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)

# A wheel holds no symbolic links, so the library's file is named as its SONAME.
set_target_properties(rtkernels PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(_native rtk PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _native rtk DESTINATION rtkernels)
install(TARGETS rtkernels LIBRARY DESTINATION rtkernels NAMELINK_SKIP)
if(TARGET rtkernels_llvm)
  install(TARGETS rtkernels_llvm LIBRARY DESTINATION rtkernels)
endif()
