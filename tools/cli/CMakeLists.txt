# What the two programs share: arguments, the console, signals.
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ckpt-cli STATIC ${sources})
compile_by_folder(ckpt-cli)
set_target_properties(ckpt-cli PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(ckpt-cli PUBLIC . ${PROJECT_SOURCE_DIR}/libckpt/src)
target_link_libraries(ckpt-cli PUBLIC ckpt::ckpt fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11 OpenSSL::Crypto)
