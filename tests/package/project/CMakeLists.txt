cmake_minimum_required(VERSION 3.24)
project(overview LANGUAGES CXX)

find_package(optx REQUIRED OPTIONAL_COMPONENTS cuda)

foreach(program overview replay replay_files)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE optx::optx)
endforeach()

if(TARGET optx::mpi)
  add_executable(replay_mpi replay_mpi.cpp)
  target_link_libraries(replay_mpi PRIVATE optx::mpi)
endif()

if(TARGET optx::cuda)
  add_executable(with_cuda with_cuda.cpp)
  target_link_libraries(with_cuda PRIVATE optx::cuda)
endif()
