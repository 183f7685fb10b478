include(FetchContent)

# Takes the installed package `name`, or else downloads the release `tag` of a GitHub repository.
function(optx_dependency name repository tag)
  # These settings reach only what is downloaded. optx's exported targets name xtensor, fmt and yaml-cpp, so
  # those must be installed whenever optx is.
  set(FMT_INSTALL ${OPTX_INSTALL})
  set(YAML_CPP_INSTALL ${OPTX_INSTALL})
  set(XSIMD_SKIP_INSTALL ON)
  foreach(extra BUILD_TESTS YAML_CPP_BUILD_TESTS YAML_CPP_BUILD_TOOLS YAML_CPP_FORMAT_SOURCE)
    set(${extra} OFF)
  endforeach()
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # Lets the variables above set their options.
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5) # CMake 4 refuses the older minimum that some of them state.
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                       DOWNLOAD_EXTRACT_TIMESTAMP ON SYSTEM ${ARGN} FIND_PACKAGE_ARGS NAMES ${name})
  FetchContent_MakeAvailable(${name})
endfunction()

find_package(OpenMP REQUIRED COMPONENTS CXX)
# Only the matrix optimizers use these, with integers of either width. -DCMAKE_DISABLE_FIND_PACKAGE_BLAS=ON leaves
# both out.
find_package(BLAS)
if(BLAS_FOUND)
  find_package(LAPACK)
endif()

optx_dependency(xtl xtensor-stack/xtl 0.7.7)
optx_dependency(xtensor xtensor-stack/xtensor 0.25.0)
optx_dependency(xsimd xtensor-stack/xsimd 13.2.0)
optx_dependency(fmt fmtlib/fmt 10.2.1)
optx_dependency(yaml-cpp jbeder/yaml-cpp 0.8.0)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before 0.8 the target has no namespace.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
optx_dependency(nlohmann_json nlohmann/json v3.11.3)

# Only the header of xxHash is used, and distributions give it no CMake package.
find_path(OPTX_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT OPTX_XXHASH_INCLUDE_DIR)
  FetchContent_Declare(xxhash URL https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.2.tar.gz
                       DOWNLOAD_EXTRACT_TIMESTAMP ON)
  FetchContent_MakeAvailable(xxhash)
  set(OPTX_XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()
