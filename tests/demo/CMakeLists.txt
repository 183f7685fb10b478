if(NOT OPTX_BUILD_DEMO)
  return()
endif()

find_package(ZLIB REQUIRED)
add_executable(demo_test dataset_test.cpp)
target_link_libraries(demo_test PRIVATE optx_test_support demo_data ZLIB::ZLIB)
optx_enable_warnings(demo_test)
add_test(NAME demo.data COMMAND demo_test)

add_test(NAME demo.digits COMMAND demo)
add_test(NAME demo.bf16 COMMAND demo --bf16)
add_test(NAME demo.7_bytes COMMAND demo --bf16 --seed 1 --config ${PROJECT_SOURCE_DIR}/recipes/adamw_7_bytes.yaml)
set_tests_properties(demo.digits demo.bf16 demo.7_bytes
                     PROPERTIES PASS_REGULAR_EXPRESSION "test accuracy: (9[6-9]|100)\\.[0-9]%\n$")
add_test(NAME demo.resume COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/resume.sh $<TARGET_FILE:demo>)

if(TARGET splats)
  add_test(NAME demo.splats COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/splats.sh $<TARGET_FILE:splats>)
endif()

if(TARGET demo_mpi)
  optx_add_mpi_test(demo.ranks 3 $<TARGET_FILE:demo_mpi>)
  get_test_property(demo.digits PASS_REGULAR_EXPRESSION accurate)
  set_tests_properties(demo.ranks PROPERTIES PASS_REGULAR_EXPRESSION "${accurate}")
endif()
