# The libFuzzer targets: a project of its own, which `./run check-all fuzz` builds with clang.
cmake_minimum_required(VERSION 3.24)
project(optx_fuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(OPTX_LIBRARY "" CACHE FILEPATH "An ordinary liboptx.a of the same sources, for all but the readers")

find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(LAPACK)

set(root ${PROJECT_SOURCE_DIR}/..)
include_directories(${root}/include ${root}/src)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

# Whole folders, since the library has each as one object file.
file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS ${root}/src/io/*.cpp ${root}/src/vocabulary/*.cpp ${root}/src/remap/*.cpp
     ${root}/src/transfer/*.cpp ${root}/src/checkpoint/*.cpp)
file(GLOB_RECURSE config_sources CONFIGURE_DEPENDS ${root}/src/config/*.cpp)
add_library(io_readers OBJECT ${io_sources})
add_library(config_readers OBJECT ${config_sources})

function(optx_add_fuzzer name readers)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE ${readers} ${OPTX_LIBRARY} fmt::fmt ${YAML_CPP_LIBRARIES}
                                               ${LAPACK_LIBRARIES} gomp)
endfunction()

optx_add_fuzzer(checkpoint io_readers)
optx_add_fuzzer(vocabulary io_readers)
optx_add_fuzzer(config config_readers)
