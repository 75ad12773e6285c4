find_package(Catch2 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(trainer-tests ${sources})
set_target_properties(trainer-tests PROPERTIES UNITY_BUILD ON)
target_link_libraries(trainer-tests PRIVATE ckpt-train-engine Catch2::Catch2WithMain)
