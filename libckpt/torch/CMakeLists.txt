find_package(fmt REQUIRED)
find_package(Torch REQUIRED GLOBAL)
set(CKPT_TORCH_VERSION ${Torch_VERSION} PARENT_SCOPE)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(ckpt-torch STATIC ${sources})
add_library(ckpt::torch ALIAS ckpt-torch)
# LibTorch's headers take most of the time, so they are compiled once.
set_target_properties(ckpt-torch PROPERTIES UNITY_BUILD ON POSITION_INDEPENDENT_CODE ON EXPORT_NAME torch)
target_include_directories(
  ckpt-torch
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ../src)
target_link_libraries(ckpt-torch PUBLIC ckpt::ckpt torch PRIVATE fmt::fmt)
