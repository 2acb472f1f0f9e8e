# A relocatable prefix: the library with its plug-in, the headers, the templates, rtk, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/rtkernels")
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(rtk PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

install(TARGETS rtkernels EXPORT rtkernels)
install(TARGETS rtk)
if(TARGET rtkernels_llvm)
  install(TARGETS rtkernels_llvm LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
install(DIRECTORY include/rt TYPE INCLUDE)
# The library compiles from its own copy of these. They are for the writer of a template to read, and for an editor.
install(DIRECTORY templates DESTINATION "${CMAKE_INSTALL_DATADIR}/rtkernels")
install(EXPORT rtkernels NAMESPACE rtkernels:: FILE rtkernelsConfig.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(rtkernelsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/rtkernelsConfigVersion.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/rtkernels.pc.in rtkernels.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/rtkernels.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
