include(CMakePackageConfigHelpers)

set(optx_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/optx)
install(TARGETS optx EXPORT optxTargets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/optx TYPE INCLUDE)
install(EXPORT optxTargets NAMESPACE optx:: DESTINATION ${optx_package_dir})
if(TARGET optx_mpi)
  set(optx_has_mpi ON)
  install(TARGETS optx_mpi EXPORT optxMpiTargets)
  install(EXPORT optxMpiTargets NAMESPACE optx:: DESTINATION ${optx_package_dir})
endif()
if(TARGET optx_cli)
  install(TARGETS optx_cli)
endif()

# Shared libraries are found relative to what needs them, so that the installed tree can be moved.
function(optx_find_libraries_from target folder)
  if(BUILD_SHARED_LIBS AND TARGET ${target})
    file(RELATIVE_PATH libraries ${folder} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${libraries}")
  endif()
endfunction()
optx_find_libraries_from(optx ${CMAKE_INSTALL_FULL_LIBDIR})
optx_find_libraries_from(optx_mpi ${CMAKE_INSTALL_FULL_LIBDIR})
optx_find_libraries_from(optx_cli ${CMAKE_INSTALL_FULL_BINDIR})

configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/optxConfig.cmake.in optxConfig.cmake
                              INSTALL_DESTINATION ${optx_package_dir})
write_basic_package_version_file(optxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/optxConfig.cmake ${PROJECT_BINARY_DIR}/optxConfigVersion.cmake
        DESTINATION ${optx_package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_VERBATIM_VARIABLES ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|\\.git)/")
  include(CPack)
endif()
