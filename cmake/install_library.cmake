# libckpt as a package for find_package(ckpt). ckpt::torch goes with the trainer.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ckpt)

# No release breaks a program that was written against an earlier one.
write_basic_package_version_file(ckpt-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS libckpt EXPORT targets COMPONENT ckpt)
install(DIRECTORY libckpt/include/ TYPE INCLUDE COMPONENT ckpt)
install(EXPORT targets NAMESPACE ckpt:: DESTINATION ${package_folder} COMPONENT ckpt)
install(FILES libckpt/cmake/ckpt-config.cmake libckpt/cmake/dependencies.cmake
              ${PROJECT_BINARY_DIR}/ckpt-config-version.cmake DESTINATION ${package_folder} COMPONENT ckpt)

if(CKPT_WITH_REMOTE)
  install(TARGETS ckpt-remote EXPORT remote-targets COMPONENT ckpt)
  install(DIRECTORY libckpt/remote/include/ TYPE INCLUDE COMPONENT ckpt)
  install(EXPORT remote-targets NAMESPACE ckpt:: DESTINATION ${package_folder} COMPONENT ckpt)
  file(READ libckpt/cmake/remote-dependencies.cmake dependencies)
  file(WRITE ${PROJECT_BINARY_DIR}/remote-dependencies.cmake "set(CKPT_WITH_AWS_AUTH ${CKPT_WITH_AWS_AUTH})\n${dependencies}")
  install(FILES ${PROJECT_BINARY_DIR}/remote-dependencies.cmake DESTINATION ${package_folder} COMPONENT ckpt)
endif()

if(CKPT_WITH_TORCH)
  install(TARGETS ckpt-torch EXPORT torch-targets COMPONENT trainer)
  install(DIRECTORY libckpt/torch/include/ TYPE INCLUDE COMPONENT trainer)
  install(EXPORT torch-targets NAMESPACE ckpt:: DESTINATION ${package_folder} COMPONENT trainer)
endif()
