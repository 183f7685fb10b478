optx_dependency(CLI11 CLIUtils/CLI11 v2.4.2)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(optx_cli ${sources})
set_target_properties(optx_cli PROPERTIES OUTPUT_NAME optx RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(optx_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(optx_cli PRIVATE OPTX_VERSION="${PROJECT_VERSION}")
target_link_libraries(optx_cli PRIVATE optx::optx CLI11::CLI11 fmt::fmt)
optx_enable_warnings(optx_cli)
# Optimising CLI11 would only slow the build.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
