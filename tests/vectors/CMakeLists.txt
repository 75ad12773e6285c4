# The command line once more for each vector width, with no choice at run time, so that tests can compare them.
find_package(fmt REQUIRED)

function(add_variant name)
  add_executable(ckpt-${name} ${CKPT_KERNELS} $<TARGET_OBJECTS:ckpt-main>)
  set_target_properties(ckpt-${name} PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(ckpt-${name} PRIVATE ${PROJECT_SOURCE_DIR}/libckpt/src)
  target_compile_definitions(ckpt-${name} PRIVATE CKPT_ONE_VECTOR_WIDTH)
  target_compile_options(ckpt-${name} PRIVATE $<TARGET_PROPERTY:libckpt,COMPILE_OPTIONS> ${ARGN})
  target_link_libraries(ckpt-${name} PRIVATE ckpt-commands)
endfunction()

add_variant(scalar -fno-tree-vectorize)
add_variant(baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_variant(avx2 -march=x86-64-v3)
  add_variant(avx512f -march=x86-64-v4)
endif()
