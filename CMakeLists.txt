cmake_minimum_required(VERSION 3.25)
project(ckpt VERSION 0.1.0 LANGUAGES CXX)

option(CKPT_BUILD_PROGRAM "Build the command line, which needs CLI11" ON)
option(CKPT_BUILD_TESTS "Build the tests and the samples" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_WITH_TORCH "Build ckpt::torch and the trainer, which need LibTorch" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_WITH_PYTHON "Build the Python module, which needs nanobind and the program" OFF)
option(CKPT_BUNDLE_LIBRARIES "Install the program's libraries beside it, all but glibc" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_SANITIZE "Build with ASan, UBSan and libFuzzer, which needs Clang" OFF)
option(CKPT_WERROR "Treat warnings as errors" OFF)
option(CKPT_UNITY "Compile each folder as one file, which is about three times as fast" ON)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  # Not lib64, so that an archive has one layout wherever it was built.
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow
                    -Wno-missing-field-initializers $<$<BOOL:${CKPT_WERROR}>:-Werror>)

# GCC cannot know that a Value is a handle, and that what it refers to outlives it.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-reference>)
# GCC 12 sees an overlap in `"text" + std::string` that is not there.
add_compile_options($<$<AND:$<CXX_COMPILER_ID:GNU>,$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>>:-Wno-restrict>)

if(CKPT_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

if(SKBUILD)
  include(cmake/system_packages.cmake)
endif()
include(cmake/unity.cmake)
add_subdirectory(libckpt)
if(CKPT_WITH_TORCH)
  add_subdirectory(libckpt/torch)
endif()
if(CKPT_BUILD_PROGRAM)
  add_subdirectory(tools/cli)
  add_subdirectory(tools/ckpt)
  # For python/portable.
  export(TARGETS libckpt ckpt-cli ckpt-commands FILE built-targets.cmake)
endif()
if(CKPT_WITH_PYTHON)
  add_subdirectory(python)
endif()
if(CKPT_BUILD_PROGRAM AND CKPT_WITH_TORCH)
  add_subdirectory(tools/train)
endif()
if(CKPT_BUILD_TESTS)
  add_subdirectory(samples)
  add_subdirectory(tests)
endif()

include(GNUInstallDirs)
include(cmake/install_library.cmake)
if(CKPT_BUILD_PROGRAM)
  include(cmake/install_programs.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/archives.cmake)
endif()
