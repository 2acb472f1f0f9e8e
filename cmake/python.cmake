# The binary half of the Python package: the extension, the library with its plug-in, and rtk, all in one folder.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# DLPack's makers publish its header on PyPI within apache-tvm-ffi. Nothing else of that package is used or imported.
execute_process(COMMAND "${Python_EXECUTABLE}" -c
                        "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations, sep=';')"
                OUTPUT_VARIABLE tvm_ffi_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# An isolated build has it in a new folder each time, so the result is not cached.
find_path(dlpack_include dlpack/dlpack.h PATHS ${tvm_ffi_folder} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.cpp)
# Optimising for size, as nanobind would, adds about 0.1 us to every call.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_DOMAIN rtkernels NB_SUPPRESS_WARNINGS ${native_sources})
target_include_directories(_native SYSTEM PRIVATE ${dlpack_include})
target_link_libraries(_native PRIVATE rtkernels rtk_warnings)
# With a RUNPATH the loader would ignore the interpreter's RPATH. In a conda environment that loads the system's older
# libstdc++, and a later `import torch` fails.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
target_link_options(_native PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/python/native/exports.map")

# A wheel holds no symbolic links, so the library's file is named as its SONAME.
set_target_properties(rtkernels PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(_native rtk PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _native rtk DESTINATION rtkernels)
install(FILES python/_rtkernels_vllm.py DESTINATION .)
install(DIRECTORY templates DESTINATION rtkernels)  # For the writer of a template to read.
install(TARGETS rtkernels LIBRARY DESTINATION rtkernels NAMELINK_SKIP)
if(TARGET rtkernels_llvm)
  install(TARGETS rtkernels_llvm LIBRARY DESTINATION rtkernels)
endif()

option(RTK_PORTABLE "Build the package for other machines, as tools/wheel.sh does" OFF)
if(RTK_PORTABLE)
  # manylinux_2_28 allows only the libstdc++ of GCC 8, so each file gets a copy of its own. The version scripts hide it
  # from PyTorch's, and only C passes between the files. libgcc stays shared: a process needs one unwinder.
  foreach(target rtk rtkernels rtkernels_llvm)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--gc-sections)
  endforeach()
  # The extension still names the shared one, for the reason given above: it has to be loaded by the interpreter's
  # RPATH before LLVM or hipRTC can load the system's.
  target_link_libraries(_native PRIVATE -l:libstdc++.a)
  target_link_options(_native PRIVATE LINKER:--no-as-needed)
  set_target_properties(rtkernels_llvm PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
endif()
