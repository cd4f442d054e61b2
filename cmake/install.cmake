if(SKBUILD)
  # A wheel holds no symbolic links, and the package binds the library from its headers.
  install(FILES $<TARGET_FILE:kiln> DESTINATION tensorkiln/lib RENAME libkiln.so COMPONENT python)
  install(TARGETS kiln_tensorflow DESTINATION tensorkiln/lib COMPONENT python)
  install(DIRECTORY include/kiln DESTINATION tensorkiln/include COMPONENT python)
  install(TARGETS kiln_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)

install(TARGETS kiln EXPORT Kiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS kiln_tensorflow DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/kiln)
if(TARGET kiln_cli)
  install(TARGETS kiln_cli)
endif()

install(EXPORT Kiln FILE KilnConfig.cmake NAMESPACE Kiln:: DESTINATION ${package_folder})
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake DESTINATION ${package_folder})

# Relative paths let the prefix be chosen when installing, and moved afterwards.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
