#!/usr/bin/env bash
# Cross-builds the program, the library's tests and the archive into build/aarch64/, runs the tests under qemu-user,
# and compares the archive's outputs with the native program's: test-aarch64.sh [CORPUS]
# Each case in the folder CORPUS has a case.json, whose "input" names its checkpoint.
# CKPT_BINARY names a native program that is built already.
set -euo pipefail
if (($# > 0)); then
  CKPT_CORPUS=$(realpath --canonicalize-existing "$1")
  export CKPT_CORPUS
fi
cd "$(dirname "$0")/.."

if [[ -z ${CKPT_BINARY-} ]]; then tools/setup.sh; fi
tools/setup-aarch64.sh
export PATH=$PWD/.conda/bin:$PATH
if [[ ! -f build/aarch64/build.ninja ]]; then cmake --preset aarch64 --log-level=WARNING; fi
cmake --build --preset aarch64
cpack --preset aarch64

export QEMU_LD_PREFIX=$PWD/build/aarch64-sdk/host/aarch64-conda-linux-gnu/sysroot
qemu-aarch64 build/aarch64/bin/library-tests
python -m pytest -q --numprocesses auto --dist load tests/aarch64
