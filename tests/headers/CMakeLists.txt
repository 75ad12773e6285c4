# Each public header compiles alone. <ckpt/torch.hpp> does so as the first line of its sources.
set(folder ${PROJECT_SOURCE_DIR}/libckpt/include)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/ckpt/*.hpp)

add_library(lone-headers OBJECT)
set_target_properties(lone-headers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(lone-headers PRIVATE ckpt::ckpt)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(lone-headers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()
