find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
set(remote ${PROJECT_SOURCE_DIR}/libckpt/remote/src)

# Every build compiles the targets, so that they keep up with the library. Only Clang can link them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(fuzz-targets OBJECT ${sources})
compile_by_folder(fuzz-targets)
target_include_directories(fuzz-targets PUBLIC ${PROJECT_SOURCE_DIR}/libckpt/src ${PROJECT_SOURCE_DIR}/tools/train
                                               ${PROJECT_SOURCE_DIR}/tools/cli ${remote})
target_link_libraries(fuzz-targets PRIVATE ckpt::ckpt fmt::fmt nlohmann_json::nlohmann_json)

if(CKPT_SANITIZE)
  find_package(CURL REQUIRED)
  find_package(EXPAT REQUIRED)
  find_package(OpenSSL REQUIRED)
  file(GLOB config_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/train/config/*.cpp)
  # What interprets a server's replies. Without transfer.cpp it cannot reach a network; libcurl only parses URLs.
  set(clients download grace_period http hub_client no_aws retries s3_client s3_objects url xml)
  list(TRANSFORM clients REPLACE ".+" "${remote}/\\0.cpp")
  add_executable(fuzz ${config_sources} ${clients})
  compile_by_folder(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz-targets ckpt::ckpt CURL::libcurl EXPAT::EXPAT fmt::fmt
                                     nlohmann_json::nlohmann_json OpenSSL::Crypto)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
