include(../cmake/remote-dependencies.cmake)
find_package(nlohmann_json 3.11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
if(CKPT_WITH_AWS_AUTH)
  list(FILTER sources EXCLUDE REGEX "/no_aws.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/aws.cpp$")
endif()
add_library(ckpt-remote STATIC ${sources})
add_library(ckpt::remote ALIAS ckpt-remote)
compile_by_folder(ckpt-remote)
set_target_properties(ckpt-remote PROPERTIES EXPORT_NAME remote POSITION_INDEPENDENT_CODE ON)
target_include_directories(
  ckpt-remote
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ../src)
target_link_libraries(
  ckpt-remote
  PUBLIC libckpt
  PRIVATE CURL::libcurl EXPAT::EXPAT fmt::fmt OpenSSL::Crypto $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(CKPT_WITH_AWS_AUTH)
  target_link_libraries(ckpt-remote PRIVATE AWS::aws-c-auth)
endif()
