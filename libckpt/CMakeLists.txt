include(cmake/dependencies.cmake)
find_package(nlohmann_json 3.11 REQUIRED)

# The page of --html is compiled in, so that the program is one file.
foreach(part html css js)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/src/commands/page/page.${part})
  file(READ ${file} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(src/commands/page/assets.hpp.in assets.hpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(libckpt STATIC ${sources})
add_library(ckpt::ckpt ALIAS libckpt)
compile_by_folder(libckpt)
# The vector loops get object files of their own, which tests/vectors replaces to compare vector widths.
set(kernels codecs/planes.cpp tensor/low_rank.cpp tensor/numbers.cpp ops/compare_tensors.cpp ops/moments.cpp ops/non_finite.cpp)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/src/)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(CKPT_KERNELS ${kernels} PARENT_SCOPE)
set_target_properties(libckpt PROPERTIES OUTPUT_NAME ckpt EXPORT_NAME ckpt POSITION_INDEPENDENT_CODE ON)
target_compile_features(libckpt PUBLIC cxx_std_20)
set_source_files_properties(src/base/version.cpp PROPERTIES COMPILE_DEFINITIONS CKPT_VERSION="${PROJECT_VERSION}")
# Without fused multiply-adds, averages and statistics have the same bits on every machine.
target_compile_options(libckpt PRIVATE -ffp-contract=off -fno-trapping-math)
target_include_directories(
  libckpt
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(
  libckpt PRIVATE ckpt::utf8proc fmt::fmt libdeflate::libdeflate_shared OpenSSL::Crypto Threads::Threads ZLIB::ZLIB
                  zstd::libzstd_shared $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
