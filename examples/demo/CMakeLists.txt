find_package(CLI11 REQUIRED)
find_package(xtensor-blas REQUIRED)
find_package(ZLIB REQUIRED)

add_library(demo_data STATIC dataset.cpp digits.cpp idx.cpp)
target_include_directories(demo_data PUBLIC .)
target_link_libraries(demo_data PRIVATE fmt::fmt ZLIB::ZLIB)

add_executable(demo main.cpp network.cpp options.cpp progress.cpp)
target_link_libraries(demo PRIVATE demo_data optx::optx CLI11::CLI11 fmt::fmt xtensor-blas)
target_compile_definitions(demo PRIVATE DEMO_DIGITS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/data/digits.csv")

# The time goes into BLAS and optx, so more optimisation here would only slow the first build.
foreach(target demo_data demo)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  optx_enable_warnings(${target})
endforeach()
set_source_files_properties(options.cpp progress.cpp PROPERTIES COMPILE_OPTIONS -O0)
