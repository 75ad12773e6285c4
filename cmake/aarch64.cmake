# The toolchain for cross-building to 64-bit Arm with what tools/setup-aarch64.sh installs.
cmake_path(SET sdk NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/aarch64-sdk)
set(sysroot ${sdk}/host/aarch64-conda-linux-gnu/sysroot)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER ${sdk}/host/bin/aarch64-conda-linux-gnu-g++)
# The native compiler adds its environment to the search path by itself. Installing takes this out again.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath,${sdk}/target/lib)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${sysroot})

set(CMAKE_FIND_ROOT_PATH ${sdk}/target ${sysroot})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
