# The two programs, with what they need to run wherever the installation is moved to.
set(own_libraries ${CMAKE_INSTALL_LIBDIR}/ckpt)
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ckpt)

function(install_program target component search_path)
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET libraries-of-${target} COMPONENT ${component})
  # Otherwise CMake pads the built program's RPATH with empty entries, which mean the current folder.
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  if(NOT CKPT_BUNDLE_LIBRARIES)
    return()
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${search_path})
  # The old kind of RPATH wins over LD_LIBRARY_PATH, in which clusters often have an older libstdc++.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  # Takes this machine's folders out of it again.
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_BINDIR BASE_DIRECTORY "/\${prefix}" OUTPUT_VARIABLE folder)
  install(CODE "get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
                file(RPATH_SET FILE \"\$ENV{DESTDIR}${folder}/${target}\" NEW_RPATH [[${search_path}]])"
          COMPONENT ${component})
endfunction()

install_program(ckpt ckpt "$ORIGIN/${from_program}")
if(CKPT_BUNDLE_LIBRARIES)
  install(RUNTIME_DEPENDENCY_SET libraries-of-ckpt PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|dl|m|pthread|resolv|rt)\\.so)"
          LIBRARY DESTINATION ${own_libraries} COMPONENT ckpt)
  include(${CMAKE_CURRENT_LIST_DIR}/licences.cmake)
  set(CKPT_CONDA_LIBRARIES ${PROJECT_SOURCE_DIR}/.conda CACHE PATH "The conda environment of the bundled libraries")
  install_licences(${CKPT_CONDA_LIBRARIES} ${PROJECT_SOURCE_DIR}/.conda ckpt ${CMAKE_INSTALL_DATADIR}/licenses/ckpt)
endif()

if(CKPT_WITH_TORCH)
  install_program(ckpt-train trainer "$ORIGIN/${from_program}:$ORIGIN/${from_program}/libtorch")
endif()
if(CKPT_WITH_TORCH AND CKPT_BUNDLE_LIBRARIES)
  # LibTorch is too large to bundle. On this machine a link leads to it; archives leave this component out.
  cmake_path(GET TORCH_LIBRARY PARENT_PATH torch_folder)
  file(CREATE_LINK ${torch_folder} ${PROJECT_BINARY_DIR}/libtorch SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/libtorch DESTINATION ${own_libraries} COMPONENT libtorch-link)
endif()

function(install_generated what name folder)
  set(file ${PROJECT_BINARY_DIR}/generated/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(OUTPUT ${file} COMMAND ckpt --generate ${what} > ${file} DEPENDS ckpt)
  add_custom_target(ckpt-${what} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${folder} COMPONENT ckpt)
endfunction()

if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  install_generated(man ckpt.1 ${CMAKE_INSTALL_MANDIR}/man1)
  install_generated(bash ckpt ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install_generated(zsh _ckpt ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()

if(PROJECT_IS_TOP_LEVEL)
  install(FILES README.md CHANGELOG.md TYPE DOC COMPONENT ckpt)
  install(DIRECTORY docs samples TYPE DOC COMPONENT ckpt PATTERN __pycache__ EXCLUDE)
endif()
