# Programs that put the library through faults and long use. docs/faults.md says what each proves.
add_library(faults_trial STATIC trial.c)
target_link_libraries(faults_trial PUBLIC kiln_internal)

# The library's calls of each WRAPS function go to the program's own __wrap_NAME.
function(add_faults_program name)
  cmake_parse_arguments(program "" "" WRAPS ${ARGN})
  add_executable(faults_${name} ${name}.c)
  target_link_libraries(faults_${name} PRIVATE faults_trial)
  list(TRANSFORM program_WRAPS PREPEND LINKER:--wrap=)
  target_link_options(faults_${name} PRIVATE ${program_WRAPS})
endfunction()

add_faults_program(allocations WRAPS malloc calloc realloc posix_memalign strdup free mmap munmap
                   kiln_arena_array kiln_arena_copy kiln_arena_string kiln_vec_reserve fsync)
add_faults_program(saving WRAPS writev fsync linkat rename)
add_faults_program(threads)
add_faults_program(memory)

set(digits ${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx)
file(GLOB kept CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/released/*/*-cpu.engine)
list(FILTER kept EXCLUDE REGEX "/plugin-")
add_test(NAME test_faults_saving COMMAND faults_saving ${digits})
add_test(NAME test_faults_threads COMMAND faults_threads ${digits} ${kept})
add_test(NAME test_faults_memory COMMAND faults_memory 10000 30 ${digits})
set_tests_properties(test_faults_memory PROPERTIES SKIP_RETURN_CODE 77)
