# The package `libckpt`. It is put together in this folder of the build, from where the tests import it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/libckpt)

# nanobind's own sources are compiled here too, and are not held to our warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
compile_by_folder(_native)
target_compile_options(_native PRIVATE ${warnings})
target_link_libraries(_native PRIVATE ckpt-commands)
# Its copies of libraries must not take the place of those that PyTorch has loaded, or the reverse.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS libckpt/*.py libckpt/*.pyi libckpt/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

set(generator ${CMAKE_CURRENT_SOURCE_DIR}/../tools/generate_python_commands.py)
add_custom_command(
  OUTPUT ${package}/_commands.py
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR} ${Python_EXECUTABLE} -B ${generator} ${package}/_commands.py
  DEPENDS _native ${generator})
add_custom_target(python-package ALL DEPENDS ${package}/_commands.py)

if(SKBUILD)
  install(TARGETS _native DESTINATION libckpt COMPONENT wheel)
  install(FILES ${package}/_commands.py DESTINATION libckpt COMPONENT wheel)
  install(PROGRAMS $<TARGET_FILE:ckpt> DESTINATION libckpt/bin COMPONENT wheel)
  file(GLOB licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/nanobind COMPONENT wheel)
  # nanobind compiles in robin_map, whose licence is only the first comment of its headers.
  file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h header)
  string(FIND "${header}" "#ifndef" end)
  string(SUBSTRING "${header}" 0 ${end} notice)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin_map/LICENSE "${notice}")
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/robin_map DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)
endif()
