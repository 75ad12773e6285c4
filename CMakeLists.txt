cmake_minimum_required(VERSION 3.25)
project(ckpt VERSION 0.1.0 LANGUAGES CXX)

option(CKPT_BUILD_TESTS "Build the tests and the samples" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_WITH_TORCH "Build ckpt::torch and the trainer, which need LibTorch" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_SANITIZE "Build with ASan, UBSan and libFuzzer, which needs Clang" OFF)
option(CKPT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow
                    -Wno-missing-field-initializers $<$<BOOL:${CKPT_WERROR}>:-Werror>)

# GCC cannot know that a Value is a handle, and that what it refers to outlives it.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference>)

if(CKPT_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
add_subdirectory(libckpt)
add_subdirectory(tools/cli)
add_subdirectory(tools/ckpt)
if(CKPT_WITH_TORCH)
  add_subdirectory(libckpt/torch)
  add_subdirectory(tools/train)
endif()
if(CKPT_BUILD_TESTS)
  add_subdirectory(samples)
  add_subdirectory(tests/faults)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/library)
  add_subdirectory(tests/vectors)
endif()
if(CKPT_BUILD_TESTS AND CKPT_WITH_TORCH)
  add_subdirectory(tests/trainer)
endif()
