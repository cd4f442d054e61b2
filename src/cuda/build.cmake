# Kernels are compiled at run time by NVRTC, so the library holds their sources as text.
file(GLOB_RECURSE cuda_kernel_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cuh)
set(cuda_embedded ${PROJECT_BINARY_DIR}/generated/cuda_embedded.c)
add_custom_command(
  OUTPUT ${cuda_embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_LIST_DIR} -DOUTPUT=${cuda_embedded}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${cuda_kernel_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Embedding the GPU kernel sources"
  VERBATIM)
target_sources(kiln_objects PRIVATE ${cuda_embedded})

if(KILN_TESTS AND NOT KILN_RUN_ONLY)
  enable_testing()
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cuda)
endif()
