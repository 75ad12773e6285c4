add_executable(export-weights export_weights.cpp)
target_link_libraries(export-weights PRIVATE ckpt::ckpt)

if(CKPT_WITH_TORCH)
  add_executable(resume-in-libtorch resume_in_libtorch.cpp)
  target_link_libraries(resume-in-libtorch PRIVATE ckpt::torch)
endif()
