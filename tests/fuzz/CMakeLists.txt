find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# Every build compiles the targets, so that they keep up with the library. Only Clang can link them.
add_library(fuzz-targets OBJECT targets.cpp)
target_include_directories(fuzz-targets PUBLIC ${PROJECT_SOURCE_DIR}/libckpt/src ${PROJECT_SOURCE_DIR}/tools/train
                                               ${PROJECT_SOURCE_DIR}/tools/cli)
target_link_libraries(fuzz-targets PRIVATE ckpt::ckpt fmt::fmt nlohmann_json::nlohmann_json)

if(CKPT_SANITIZE)
  file(GLOB config_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/train/config/*.cpp)
  add_executable(fuzz ${config_sources})
  compile_by_folder(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz-targets ckpt::ckpt fmt::fmt nlohmann_json::nlohmann_json)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
