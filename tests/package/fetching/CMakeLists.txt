# A user's project that fetches ckpt.
cmake_minimum_required(VERSION 3.25)
project(fetching LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(ckpt GIT_REPOSITORY ${CKPT_URL} GIT_TAG ${CKPT_COMMIT})
FetchContent_MakeAvailable(ckpt)

add_executable(rewrite-checkpoint ${ckpt_SOURCE_DIR}/samples/rewrite_checkpoint.cpp)
target_link_libraries(rewrite-checkpoint PRIVATE ckpt::ckpt)
