# For tools/build-wheels.sh. It links the libraries that tools/setup.sh has built, so that they are compiled once
# for all wheels, with a static libstdc++, since manylinux allows only an old one.
cmake_minimum_required(VERSION 3.25)
project(ckpt-wheel LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/unity.cmake)
set(CKPT_UNITY ON)
set(CKPT_WITH_AWS_AUTH ON)
set(EXPAT_USE_STATIC_LIBS ON)  # auditwheel would count on the system for it
include(${root}/libckpt/cmake/remote-dependencies.cmake)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
include(${root}/build/built-targets.cmake)
add_library(ckpt-commands ALIAS built::ckpt-commands)

# The shared fmt needs the shared libstdc++, so its code is compiled in, and the linker then drops the library.
add_library(static-fmt STATIC fmt.cpp)
set_target_properties(static-fmt PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(static-fmt PRIVATE $<COMPILE_ONLY:fmt::fmt>)
link_libraries($<LINK_LIBRARY:WHOLE_ARCHIVE,static-fmt>)
add_link_options(-static-libstdc++ -static-libgcc -s LINKER:--as-needed)

add_executable(ckpt ${root}/tools/ckpt/main.cpp)
target_link_libraries(ckpt PRIVATE ckpt-commands)
add_subdirectory(.. python)

include(${root}/cmake/licences.cmake)
install_licences(${root}/.conda ${root}/.conda wheel ${SKBUILD_METADATA_DIR}/licenses)
