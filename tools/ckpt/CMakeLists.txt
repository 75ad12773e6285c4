find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(ckpt ${sources})
target_include_directories(ckpt PRIVATE .)
target_link_libraries(ckpt PRIVATE ckpt::ckpt CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
install(TARGETS ckpt)
