#!/usr/bin/env bash
# Installs what the "aarch64" preset needs: a cross compiler and Arm's libraries into build/aarch64-sdk/, and
# Debian's qemu-user. It needs micromamba, apt, and the CMake of `tools/setup.sh`.
set -euo pipefail
cd "$(dirname "$0")/.."
sdk=$PWD/build/aarch64-sdk
export PATH=$PWD/.conda/bin:$PATH

if ! command -v qemu-aarch64 >/dev/null; then
  as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" apt-get update --quiet >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends qemu-user >&2
fi

from_conda() { micromamba "$@" --yes --override-channels --channel conda-forge >&2; }

# Mirrors of conda-forge may have few packages for Arm, so this asks only for those that it cannot do without.
install_libraries() {
  from_conda create --prefix "$sdk/target" --platform linux-aarch64 aws-c-auth fmt=12.1 'libcurl<8.21' libdeflate \
    libexpat libutf8proc=2.11 nlohmann_json=3.12 openssl=3 zlib=1.3 zstd=1.5.7
  # Headers are the same on every processor, and CLI11 is nothing else.
  from_conda install --prefix "$sdk/target" --platform linux-64 --no-deps cli11=2.7
  cp .conda/include/expat*.h "$sdk/target/include"
  ln -s libexpat.so.1 "$sdk/target/lib/libexpat.so"
}

# Catch2 3 is built from Debian 13's source package. The system's own package lists stay as they are.
install_catch2() (
  toolchain=$PWD/cmake/aarch64.cmake
  mkdir -p "$sdk/catch2/lists/partial"
  cd "$sdk/catch2"
  # shellcheck disable=SC2016  # apt fills it in
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?run apt-get update} trixie main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
    -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" source --download-only catch2
  tar --extract --strip-components=1 --file catch2_*.orig.tar.gz
  cmake -S . -B build -G Ninja --log-level=WARNING --toolchain "$toolchain" --install-prefix "$sdk/target" \
    -DCMAKE_CXX_STANDARD=20 -DCMAKE_CXX_SCAN_FOR_MODULES=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
  cmake --build build
  cmake --install build >/dev/null
)

if ! cmp -s tools/setup-aarch64.sh "$sdk/installed"; then
  echo "setup: installing the cross compiler and Arm's libraries into build/aarch64-sdk/" >&2
  rm -rf "$sdk" build/aarch64
  from_conda create --prefix "$sdk/host" 'gxx_linux-aarch64>=15' sysroot_linux-aarch64=2.17
  install_libraries
  install_catch2 >&2
  cp tools/setup-aarch64.sh "$sdk/installed"
fi
