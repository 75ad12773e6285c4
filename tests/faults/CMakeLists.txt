add_library(inject-faults MODULE inject.cpp)
set_target_properties(inject-faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} PREFIX "")
target_link_libraries(inject-faults PRIVATE ${CMAKE_DL_LIBS})
