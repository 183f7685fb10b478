find_package(CLI11 REQUIRED)
find_package(xtensor-blas REQUIRED)
find_package(ZLIB REQUIRED)

add_library(demo_data STATIC dataset.cpp digits.cpp idx.cpp)
target_include_directories(demo_data PUBLIC .)
target_link_libraries(demo_data PRIVATE fmt::fmt ZLIB::ZLIB)

add_library(demo_parts STATIC network.cpp options.cpp progress.cpp)
target_link_libraries(demo_parts PUBLIC demo_data optx::optx fmt::fmt PRIVATE CLI11::CLI11 xtensor-blas)
target_compile_definitions(demo_parts INTERFACE DEMO_DIGITS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/data/digits.csv")

add_executable(demo main.cpp)
target_link_libraries(demo PRIVATE demo_parts)
set(targets demo_data demo_parts demo)
if(TARGET optx::mpi)
  add_executable(demo_mpi main_mpi.cpp)
  target_link_libraries(demo_mpi PRIVATE demo_parts optx::mpi)
  list(APPEND targets demo_mpi)
endif()

# The time goes into BLAS and optx, so more optimisation here would only slow the first build.
foreach(target IN LISTS targets)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  optx_enable_warnings(${target})
endforeach()
set_source_files_properties(options.cpp progress.cpp PROPERTIES COMPILE_OPTIONS -O0)
