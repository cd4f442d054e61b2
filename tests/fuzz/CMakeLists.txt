# The libFuzzer targets. docs/limits.md says what each covers.
foreach(name model engine arguments)
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
endforeach()

add_library(fuzz_support OBJECT case.c mutator.c run.c stand_ins.c)
target_link_libraries(fuzz_support PUBLIC kiln_internal)
target_link_options(
  fuzz_support INTERFACE -fsanitize=fuzzer
  LINKER:--wrap=kiln_crc32c,--wrap=kiln_file_map,--wrap=kiln_file_unmap,--wrap=kiln_file_evict)

target_link_libraries(fuzz_arguments PRIVATE kiln_commands)
target_compile_definitions(fuzz_engine PRIVATE STAND_IN_BUILD="${PROJECT_BINARY_DIR}/stand_in")
add_dependencies(fuzz_engine stand_in_driver stand_in_nvrtc)
