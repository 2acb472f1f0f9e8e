# Libraries that tests load in the place of a vendor's.
foreach(name gpu_runtime profiler)
  add_library(stand_in_${name} MODULE ${name}.cpp)
  target_link_libraries(stand_in_${name} PRIVATE rtk_warnings)
  set_target_properties(stand_in_${name} PROPERTIES CXX_VISIBILITY_PRESET default)
  add_dependencies(rtk_tests stand_in_${name})
endforeach()

if(TARGET rtkernels_llvm)
  add_library(stand_in_comgr MODULE comgr.cpp)
  target_link_libraries(stand_in_comgr PRIVATE rtk_warnings "${RTK_LLVM_LIBRARY}")
  set_target_properties(stand_in_comgr PROPERTIES CXX_VISIBILITY_PRESET default OUTPUT_NAME amd_comgr SUFFIX .so.2
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/clashing-rocm")
  add_dependencies(rtk_tests stand_in_comgr)
endif()
