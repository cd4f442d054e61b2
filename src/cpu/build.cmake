# Each file in kernels/ is compiled once as it is, for any processor, and once more for each
# instruction set, with that set's flags. No other file gets those flags, so one binary runs anywhere.
file(GLOB cpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.c)

function(kiln_add_kernel_family name)
  string(TOUPPER ${name} upper_name)
  foreach(source IN LISTS cpu_kernel_sources)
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
  kiln_add_kernel_family(avx2 -mavx2 -mfma -mf16c)
  kiln_add_kernel_family(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
elseif(KILN_TARGETS_ARM64)
  kiln_add_kernel_family(neon)
endif()
