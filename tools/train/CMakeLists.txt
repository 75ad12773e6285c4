file(GLOB config_sources CONFIGURE_DEPENDS config/*.cpp)
add_library(ckpt-train-config STATIC ${config_sources})
compile_by_folder(ckpt-train-config)
target_include_directories(ckpt-train-config PUBLIC .)
target_link_libraries(ckpt-train-config PUBLIC ckpt-cli)

# All that includes LibTorch's headers is compiled as one file, since they take most of the time.
file(GLOB engine_sources CONFIGURE_DEPENDS engine/*.cpp graph/*.cpp)
add_library(ckpt-train-engine STATIC ${engine_sources})
set_target_properties(ckpt-train-engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(ckpt-train-engine PRIVATE engine/gloo_declarations)
target_link_libraries(ckpt-train-engine PUBLIC ckpt-train-config ckpt::torch)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ckpt-train ${sources})
compile_by_folder(ckpt-train)
target_link_libraries(ckpt-train PRIVATE ckpt-train-engine ckpt-commands)
