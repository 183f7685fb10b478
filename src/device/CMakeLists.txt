# What any GPU needs on the CPU's side. optx::cuda takes it in, and so does the tests' own device.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(optx_device OBJECT EXCLUDE_FROM_ALL ${sources})
set_target_properties(optx_device PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ${OPTX_UNITY_BUILD})
target_include_directories(optx_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(optx_device PRIVATE optx::optx fmt::fmt)
target_compile_options(optx_device PRIVATE ${optx_unity_flags})
optx_enable_warnings(optx_device)
