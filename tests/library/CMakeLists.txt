find_package(Catch2 3 REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(library-tests ${sources})
target_include_directories(library-tests PRIVATE ${PROJECT_SOURCE_DIR}/libckpt/src)
target_link_libraries(library-tests PRIVATE ckpt::ckpt Catch2::Catch2WithMain fmt::fmt)

if(CKPT_SANITIZE)
  # TSan excludes ASan, so it gets a program of its own.
  include(${PROJECT_SOURCE_DIR}/libckpt/cmake/dependencies.cmake)
  file(GLOB io_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/libckpt/src/io/*.cpp)
  list(FILTER io_sources EXCLUDE REGEX "(version|staging|temporary|file_set|spill).cpp$")
  add_executable(executor-tests executor_test.cpp ${io_sources})
  target_include_directories(executor-tests PRIVATE ${PROJECT_SOURCE_DIR}/libckpt/src ${PROJECT_SOURCE_DIR}/libckpt/include)
  target_compile_options(executor-tests PRIVATE -fno-sanitize=all -fsanitize=thread)
  target_link_options(executor-tests PRIVATE -fno-sanitize=all -fsanitize=thread)
  target_link_libraries(executor-tests PRIVATE Catch2::Catch2WithMain fmt::fmt libdeflate::libdeflate_shared ZLIB::ZLIB)
endif()
