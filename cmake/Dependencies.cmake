include(FetchContent)

# Takes the installed package `name`, or else downloads the release `tag` of a GitHub repository.
macro(optx_dependency name repository tag)
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                       DOWNLOAD_EXTRACT_TIMESTAMP ON ${ARGN} FIND_PACKAGE_ARGS NAMES ${name})
  FetchContent_MakeAvailable(${name})
endmacro()

find_package(OpenMP REQUIRED COMPONENTS CXX)

optx_dependency(xtl xtensor-stack/xtl 0.7.7)
optx_dependency(xtensor xtensor-stack/xtensor 0.25.0)
optx_dependency(xsimd xtensor-stack/xsimd 13.2.0)
optx_dependency(fmt fmtlib/fmt 10.2.1)
