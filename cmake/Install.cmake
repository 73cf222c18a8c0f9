# `cmake --install`: the library, its headers and its CMake package, and the command line if it was asked for.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_target_property(library nibblas::nibblas ALIASED_TARGET)
get_target_property(library_type ${library} TYPE)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/nibblas)

install(TARGETS ${library} EXPORT nibblas INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/nibblas TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(NIBBLAS_CLI)
  install(TARGETS nibblas_cli)
endif()

install(EXPORT nibblas NAMESPACE nibblas:: FILE nibblas-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/nibblas-config.cmake.in nibblas-config.cmake @ONLY)
write_basic_package_version_file(nibblas-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/nibblas-config.cmake ${PROJECT_BINARY_DIR}/nibblas-config-version.cmake
        DESTINATION ${package_folder})
