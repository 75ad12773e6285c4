# The libraries that libckpt links. The installed package reads this too, since libckpt is static.
find_package(fmt 9 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(zstd REQUIRED)

# libdeflate has had a CMake package only since 1.15, and Debian 12 has 1.14.
find_package(libdeflate QUIET)
if(NOT TARGET libdeflate::libdeflate_shared)
  find_path(CKPT_DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
  find_library(CKPT_DEFLATE_LIBRARY deflate REQUIRED)
  add_library(libdeflate::libdeflate_shared UNKNOWN IMPORTED)
  set_target_properties(libdeflate::libdeflate_shared PROPERTIES IMPORTED_LOCATION ${CKPT_DEFLATE_LIBRARY}
                                                                 INTERFACE_INCLUDE_DIRECTORIES ${CKPT_DEFLATE_INCLUDE_DIR})
endif()

# Debian 12's utf8proc has no CMake package either.
if(NOT TARGET ckpt::utf8proc)
  find_path(CKPT_UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
  find_library(CKPT_UTF8PROC_LIBRARY utf8proc REQUIRED)
  add_library(ckpt::utf8proc UNKNOWN IMPORTED)
  set_target_properties(ckpt::utf8proc PROPERTIES IMPORTED_LOCATION ${CKPT_UTF8PROC_LIBRARY}
                                                  INTERFACE_INCLUDE_DIRECTORIES ${CKPT_UTF8PROC_INCLUDE_DIR})
endif()
