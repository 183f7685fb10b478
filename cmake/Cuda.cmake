if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # Later GPUs compile the PTX of sm_90.
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# Sets up the .cu files of one of the project's own targets.
function(optx_use_nvcc target)
  set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY Shared CUDA_STANDARD 20)
  # CMake 3.25.1 does not know that nvcc has C++20.
  set(flags --expt-relaxed-constexpr $<$<VERSION_LESS:${CMAKE_VERSION},3.25.2>:-std=c++20>
            $<$<BOOL:${OPTX_WARNINGS_AS_ERRORS}>:-Werror=all-warnings>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
endfunction()
