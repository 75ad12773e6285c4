# Parsing the standard library's headers takes most of a compiler's time, so each folder is compiled as one file.
# Names in anonymous namespaces must therefore be unique within a folder.
function(compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CKPT_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
