# The page of --html is compiled in, so that the program is one file.
foreach(part html css js)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/page/page.${part})
  file(READ ${file} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(page/assets.hpp.in assets.hpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(ckpt-commands STATIC ${sources})
target_include_directories(ckpt-commands PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ckpt-commands PUBLIC ckpt-cli)
set_source_files_properties(trainer.cpp PROPERTIES COMPILE_DEFINITIONS CKPT_TORCH_VERSION="${CKPT_TORCH_VERSION}")

add_library(ckpt-main OBJECT main.cpp)
target_link_libraries(ckpt-main PRIVATE ckpt-commands)
add_executable(ckpt)
target_link_libraries(ckpt PRIVATE ckpt-main ckpt-commands)
