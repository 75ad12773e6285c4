# Gives ckpt::ckpt, and ckpt::torch where that is installed and LibTorch is found. COMPONENTS torch insists on it.
include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)

# COMPONENTS remote gives ckpt::remote.
if(remote IN_LIST ckpt_FIND_COMPONENTS)
  include(${CMAKE_CURRENT_LIST_DIR}/remote-dependencies.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/remote-targets.cmake)
endif()

set(ckpt_torch_FOUND FALSE)
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/torch-targets.cmake)
  if(NOT TARGET torch)
    find_package(Torch QUIET)
  endif()
  if(TARGET torch)
    include(${CMAKE_CURRENT_LIST_DIR}/torch-targets.cmake)
    set(ckpt_torch_FOUND TRUE)
  endif()
endif()

if(ckpt_FIND_REQUIRED_torch AND NOT ckpt_torch_FOUND)
  set(ckpt_FOUND FALSE)
  set(ckpt_NOT_FOUND_MESSAGE "ckpt::torch needs the trainer's component installed, and LibTorch in CMAKE_PREFIX_PATH")
endif()
