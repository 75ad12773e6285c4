find_package(Catch2 3 REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(library-tests ${sources})
target_include_directories(library-tests PRIVATE ${PROJECT_SOURCE_DIR}/libckpt/src)
target_link_libraries(library-tests PRIVATE ckpt::ckpt Catch2::Catch2WithMain fmt::fmt)
