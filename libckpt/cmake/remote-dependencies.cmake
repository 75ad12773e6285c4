# The libraries that ckpt::remote links, besides those of libckpt.
include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
find_package(CURL 7.85 REQUIRED)
find_package(EXPAT REQUIRED)
if(CKPT_WITH_AWS_AUTH)
  find_package(aws-c-auth REQUIRED)
endif()
