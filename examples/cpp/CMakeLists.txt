cmake_minimum_required(VERSION 3.18)
project(KilnExample LANGUAGES CXX)

find_package(Kiln 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(workers workers.cpp)
target_compile_features(workers PRIVATE cxx_std_17)
target_link_libraries(workers PRIVATE Kiln::kiln Threads::Threads)
