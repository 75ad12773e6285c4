add_executable(export-weights export_weights.cpp)
target_link_libraries(export-weights PRIVATE ckpt::ckpt)
