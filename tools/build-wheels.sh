#!/usr/bin/env bash
# Builds manylinux wheels into build/wheels/: build-wheels.sh [PYTHON_VERSION...]
# The default is 3.10, 3.11 and 3.12. The wheel for 3.12 also serves all later versions.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)); then set -- 3.10 3.11 3.12; fi
work=$PWD/build/wheel-work

tools/setup.sh --program-only
installer=$(command -v micromamba || command -v mamba || command -v conda)
for version in "$@"; do
  prefix=$work/python$version
  if [[ ! -x $prefix/bin/auditwheel ]]; then
    "$installer" create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" "python=$version" pip >&2
    "$prefix/bin/pip" install --quiet auditwheel patchelf >&2
  fi
  rm -rf "$work/plain"
  PATH=$PWD/.conda/bin:$PATH CXX=$(echo "$PWD"/.conda/bin/*-conda-linux-gnu-g++) CMAKE_PREFIX_PATH=$PWD/.conda \
    "$prefix/bin/pip" wheel . --quiet --no-deps --wheel-dir "$work/plain" --config-settings cmake.source-dir=python/portable
  PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$PWD/.conda/lib \
    auditwheel repair --plat "manylinux_2_17_$(uname -m)" --wheel-dir build/wheels "$work"/plain/*.whl
done
