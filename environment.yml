# What building the program and the library needs. tools/setup.sh installs it into .conda/.
name: ckpt
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=16
  - sysroot_linux-64=2.17  # so that what is built runs on glibc 2.17, as old clusters have
  - cmake=4
  - ninja=1.13
  - ccache=4
  - aws-c-auth=1.0
  - cli11=2.7
  - expat=2
  - fmt=12.1
  - libcurl=8.20  # later builds bring ICU, which would double the size of the archive and the wheels
  - libdeflate=1.26
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - openssl=3
  - zlib=1.3
  - zstd=1.5.7
