if(NOT TARGET optx::mpi)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(mpi_test ${sources})
target_link_libraries(mpi_test PRIVATE optx_test_support optx::mpi)
optx_enable_warnings(mpi_test)

foreach(ranks 1 2 3)
  optx_add_mpi_test(mpi.ranks_${ranks} ${ranks} $<TARGET_FILE:mpi_test> --order decl)
endforeach()
optx_add_mpi_test(mpi.balance 4 $<TARGET_FILE:mpi_test> [balance])
