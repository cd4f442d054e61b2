cmake_minimum_required(VERSION 3.18)
project(KilnExample LANGUAGES CXX)

find_package(Kiln 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(workers workers.cpp)
target_compile_features(workers PRIVATE cxx_std_17)
target_link_libraries(workers PRIVATE Kiln::kiln Threads::Threads)

add_executable(video video.cpp)
target_compile_features(video PRIVATE cxx_std_17)
target_link_libraries(video PRIVATE Kiln::kiln)
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(video PRIVATE WITH_CUDA)
  target_link_libraries(video PRIVATE CUDA::cudart)
endif()
