include(CMakePackageConfigHelpers)

set(optx_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/optx)
install(TARGETS optx EXPORT optxTargets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/optx TYPE INCLUDE)
install(EXPORT optxTargets NAMESPACE optx:: DESTINATION ${optx_package_dir})

configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/optxConfig.cmake.in optxConfig.cmake
                              INSTALL_DESTINATION ${optx_package_dir})
write_basic_package_version_file(optxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/optxConfig.cmake ${PROJECT_BINARY_DIR}/optxConfigVersion.cmake
        DESTINATION ${optx_package_dir})
