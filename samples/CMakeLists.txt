# Part of ckpt's own build, and also a project of its own against the installed package.
cmake_minimum_required(VERSION 3.25)
project(ckpt-samples LANGUAGES CXX)

if(NOT TARGET ckpt::ckpt)
  find_package(ckpt REQUIRED)
endif()

add_executable(read-tensors read_tensors.cpp)
target_link_libraries(read-tensors PRIVATE ckpt::ckpt)

add_executable(rewrite-checkpoint rewrite_checkpoint.cpp)
target_link_libraries(rewrite-checkpoint PRIVATE ckpt::ckpt)

add_executable(export-weights export_weights.cpp)
target_link_libraries(export-weights PRIVATE ckpt::ckpt)

if(TARGET ckpt::torch)
  add_executable(resume-in-libtorch resume_in_libtorch.cpp)
  target_link_libraries(resume-in-libtorch PRIVATE ckpt::torch)
endif()
