find_package(Torch QUIET)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(pcre2 QUIET IMPORTED_TARGET libpcre2-8)
endif()
if(NOT Torch_FOUND OR NOT TARGET PkgConfig::pcre2)
  return()
endif()

find_package(CLI11 REQUIRED)
# It needs a model from the hub, so only ./run fine-tune builds it.
add_executable(fine_tune EXCLUDE_FROM_ALL main.cpp options.cpp tokenizer.cpp)
target_link_libraries(fine_tune PRIVATE optx::optx torch CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::pcre2)
# The time goes into libtorch and optx.
target_compile_options(fine_tune PRIVATE -O0)
optx_enable_warnings(fine_tune)
