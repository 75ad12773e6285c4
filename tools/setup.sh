#!/usr/bin/env bash
# Installs environment.yml into .conda/ and builds into build/. Arguments go to CMake.
# Both steps do only what has changed, so the other scripts call this one first.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/.conda

install_environment() {
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --file environment.yml
  elif installer=$(command -v mamba || command -v conda); then
    "$installer" env create --yes --quiet --prefix "$prefix" --file environment.yml
  else
    echo "setup: found none of micromamba, mamba and conda. micromamba is one file and needs no root:" >&2
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 2
  fi
}

if ! cmp -s environment.yml "$prefix/installed.yml"; then
  echo "setup: installing the compiler, the libraries and PyTorch into .conda/" >&2
  rm -rf "$prefix"
  install_environment
  cp environment.yml "$prefix/installed.yml"
fi

export PATH=$prefix/bin:$PATH
if [[ ! -f build/build.ninja || $# -gt 0 ]]; then
  cmake --preset conda --log-level=WARNING "$@" >&2
fi
cmake --build build ${CKPT_TARGET:+--target "$CKPT_TARGET"} >&2
