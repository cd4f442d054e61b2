# The CUDA back end's tests. docs/gpu.md says what each proves.
add_subdirectory(stand_in)

file(GLOB cases CONFIGURE_DEPENDS cases_*.c)
add_library(cuda_test_support STATIC support.c sample.c ${cases})
target_link_libraries(cuda_test_support PUBLIC kiln_internal)
target_compile_definitions(cuda_test_support PUBLIC STAND_IN_BUILD="${PROJECT_BINARY_DIR}/stand_in")
add_dependencies(cuda_test_support stand_in_driver stand_in_nvrtc)
foreach(name operators runtime tactics)
  add_executable(cuda_${name} ${name}.c)
  target_link_libraries(cuda_${name} PRIVATE cuda_test_support)
endforeach()

function(add_cuda_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_cuda_test(test_cuda_operators cuda_operators emulated)
add_cuda_test(test_cuda_runtime cuda_runtime emulated)
add_cuda_test(test_cuda_compiles cuda_operators compiled)
add_cuda_test(test_gpu_operators cuda_operators gpu --seeds 8)
add_cuda_test(test_gpu_runtime cuda_runtime gpu)
