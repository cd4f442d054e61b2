# Stand-ins for the driver and for NVRTC, in build/stand_in. They switch stacks, which the
# sanitizers cannot follow, and their functions are declared by NVIDIA's headers, not by any here.
set(output ${PROJECT_BINARY_DIR}/stand_in)
file(MAKE_DIRECTORY ${output}/driver ${output}/nvrtc ${output}/kernels)
set(CMAKE_C_VISIBILITY_PRESET default)
add_compile_options(-fno-sanitize=all -fcf-protection=none -Wno-missing-prototypes
                    -Wno-unused-command-line-argument)
add_link_options(-fno-sanitize=all -Wl,-Bsymbolic-functions)

add_library(stand_in_driver SHARED driver.c graphs.c memory.c modules.c tensor_maps.c
                                   tensor_cores.c threads.c)
target_include_directories(stand_in_driver PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(stand_in_driver PRIVATE STAND_IN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                                                   STAND_IN_KERNELS="${output}/kernels")
target_link_libraries(stand_in_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS} -Wl,--no-as-needed m)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                 LIBRARY_OUTPUT_DIRECTORY ${output}/driver)

add_library(stand_in_nvrtc SHARED nvrtc.c)
target_compile_definitions(stand_in_nvrtc PRIVATE STAND_IN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(stand_in_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13
                                                LIBRARY_OUTPUT_DIRECTORY ${output}/nvrtc)
