# The licence texts of the conda packages whose code goes into the archives and the wheels.

# Conda keeps them in its cache of packages, and not in the environment. The result is empty if there is no such package.
function(find_licences result conda package)
  set(${result} "" PARENT_SCOPE)
  file(GLOB record ${conda}/conda-meta/${package}-[0-9]*.json)
  if(record)
    file(READ ${record} facts)
    string(JSON cached GET "${facts}" extracted_package_dir)
    set(${result} ${cached}/info/licenses PARENT_SCOPE)
  endif()
endfunction()

# `libraries` is the environment that holds the bundled libraries, and `tools` the one that holds the native GCC.
function(install_licences libraries tools component destination)
  foreach(
    package
    aws-c-auth aws-c-cal aws-c-common aws-c-compression aws-c-http aws-c-io aws-c-sdkutils cli11 fmt keyutils krb5
    libcurl libdeflate libexpat libnghttp2 libssh2 libutf8proc libzlib nlohmann_json openssl s2n zstd)
    find_licences(folder ${libraries} ${package})
    if(folder)
      install(DIRECTORY ${folder}/ DESTINATION ${destination}/${package} COMPONENT ${component})
    endif()
  endforeach()
  install(DIRECTORY ${tools}/share/licenses/gcc/ DESTINATION ${destination}/gcc COMPONENT ${component} OPTIONAL)
  # GCC's packages have only the runtime exception. The linker's has the GPL, to which it is an exception.
  find_licences(folder ${tools} ld_impl_linux-*64)
  if(folder)
    install(FILES ${folder}/COPYING3 DESTINATION ${destination}/gcc COMPONENT ${component})
  endif()
endfunction()
