cmake_minimum_required(VERSION 3.24)
project(overview LANGUAGES CXX)

find_package(optx REQUIRED)

add_executable(overview overview.cpp)
target_link_libraries(overview PRIVATE optx::optx)

if(TARGET optx::mpi)
  foreach(program replay_mpi replay_files)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE optx::mpi)
  endforeach()
endif()
