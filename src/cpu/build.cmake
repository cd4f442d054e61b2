# Each file in kernels/ is compiled once as it is, for any processor, and once more for each
# instruction set, with that set's flags. No other file gets those flags, so one binary runs anywhere.
file(GLOB cpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.c)

function(kiln_add_kernel_family name sources)
  string(TOUPPER ${name} upper_name)
  foreach(source IN LISTS sources)
    get_filename_component(file ${source} NAME)
    set(wrapper ${PROJECT_BINARY_DIR}/generated/cpu/${name}_${file})
    file(CONFIGURE OUTPUT ${wrapper} @ONLY CONTENT
         "#define KILN_FAMILY_${upper_name}\n#include \"cpu/kernels/${file}\" // NOLINT\n")
    set_source_files_properties(${wrapper} PROPERTIES COMPILE_OPTIONS "${ARGN}")
    target_sources(kiln_objects PRIVATE ${wrapper})
  endforeach()
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" KILN_TARGETS_X86_64)
check_symbol_exists(__aarch64__ "" KILN_TARGETS_ARM64)
if(KILN_TARGETS_X86_64)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  # A tile takes 15 of the 16 registers. Allocating them loop by loop, GCC spills some of its sums.
  kiln_add_kernel_family(avx2 "${cpu_kernel_sources}" -mavx2 -mfma -mf16c
                         $<$<C_COMPILER_ID:GNU>:-fira-region=one>)
  kiln_add_kernel_family(avx512 "${cpu_kernel_sources}" ${avx512})
  kiln_add_kernel_family(avx512_vnni gemm_bytes.c ${avx512} -mavx512vnni)
  kiln_add_kernel_family(avx512_bf16 gemm_bf16.c ${avx512} -mavx512bf16)
elseif(KILN_TARGETS_ARM64)
  kiln_add_kernel_family(neon "${cpu_kernel_sources}")
  if(CMAKE_C_COMPILER_ID STREQUAL "Clang") # Zig's Clang takes no such -march.
    kiln_add_kernel_family(neon_dot gemm_bytes.c -mcpu=generic+dotprod)
  else()
    kiln_add_kernel_family(neon_dot gemm_bytes.c -march=armv8.2-a+dotprod)
  endif()
endif()
