find_package(Catch2 3 REQUIRED)

add_executable(advice-tests advice_test.cpp)
target_link_libraries(advice-tests PRIVATE ckpt-commands Catch2::Catch2WithMain)
