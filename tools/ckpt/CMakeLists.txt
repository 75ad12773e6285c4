file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(ckpt-commands STATIC ${sources})
target_include_directories(ckpt-commands PUBLIC .)
target_link_libraries(ckpt-commands PUBLIC ckpt-cli)

add_executable(ckpt main.cpp)
target_link_libraries(ckpt PRIVATE ckpt-commands)
install(TARGETS ckpt)
