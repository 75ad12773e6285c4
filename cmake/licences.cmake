# The licence texts of the conda packages whose code goes into the archives and the wheels.
function(install_licences conda component destination)
  foreach(
    package
    aws-c-auth aws-c-cal aws-c-common aws-c-compression aws-c-http aws-c-io aws-c-sdkutils cli11 fmt keyutils krb5
    libcurl libdeflate libexpat libnghttp2 libssh2 libutf8proc libzlib nlohmann_json openssl s2n zstd)
    file(GLOB record ${conda}/conda-meta/${package}-[0-9]*.json)
    if(record)
      file(READ ${record} facts)
      # Conda keeps them in its cache of packages, and not in the environment.
      string(JSON cached GET "${facts}" extracted_package_dir)
      install(DIRECTORY ${cached}/info/licenses/ DESTINATION ${destination}/${package} COMPONENT ${component})
    endif()
  endforeach()
  install(DIRECTORY ${conda}/share/licenses/gcc/ DESTINATION ${destination}/gcc COMPONENT ${component} OPTIONAL)
endfunction()
