# The toolchain in .conda/, whose programs are named after the machine's processor.
if(NOT CMAKE_CXX_COMPILER)
  cmake_path(SET CMAKE_CXX_COMPILER NORMALIZE
             ${CMAKE_CURRENT_LIST_DIR}/../.conda/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
endif()
