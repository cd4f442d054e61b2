# These loops are also the CPU's arithmetic on integers and doubles. GCC vectorises them only at -O3.
if(NOT KILN_SANITIZE)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/lanes.c ${CMAKE_CURRENT_LIST_DIR}/scalar.c
                              PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()
