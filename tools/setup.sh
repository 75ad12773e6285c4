#!/usr/bin/env bash
# Installs what is needed into .conda/ and builds into build/. Other arguments go to CMake.
# Both steps do only what has changed, so the other scripts call this one first.
#   --program-only  builds just build/bin/ckpt, and does not install PyTorch, Clang or the linters
#   --no-build      stops after configuring
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/.conda
mode=${1-}
if [[ $mode == --program-only || $mode == --no-build ]]; then shift; fi
settings=()

is_installed() { cmp -s "$1" "$prefix/installed-$1"; }

# install ACTION FILE, where ACTION is "create" or "update".
install() {
  local file=$2
  echo "setup: installing $2 into .conda/" >&2
  if [[ $(uname -m) == aarch64 ]]; then  # the compiler's packages are named after the processor
    mkdir -p build
    file=build/$2
    sed s/_linux-64/_linux-aarch64/ "$2" >"$file"
  fi
  if command -v micromamba >/dev/null; then
    micromamba "${1/update/install}" --yes --quiet --prefix "$prefix" --file "$file"
  elif installer=$(command -v mamba || command -v conda); then
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$installer" env "$1" --quiet --prefix "$prefix" --file "$file"
  else
    echo "setup: found none of micromamba, mamba and conda. micromamba is one file and needs no root:" >&2
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 2
  fi
  cp "$2" "$prefix/installed-$2"
}

if ! is_installed environment.yml; then
  rm -rf "$prefix"
  install create environment.yml
fi
if [[ $mode != --program-only ]] && ! is_installed environment-dev.yml; then
  install update environment-dev.yml
  settings=(-DCKPT_WITH_TORCH=ON -DCKPT_WITH_PYTHON=ON -DCKPT_BUILD_TESTS=ON)
elif ! is_installed environment-dev.yml; then
  settings=(-DCKPT_WITH_TORCH=OFF -DCKPT_WITH_PYTHON=OFF -DCKPT_BUILD_TESTS=OFF)
fi
settings+=("$@")

export PATH=$prefix/bin:$PATH
if [[ ! -f build/build.ninja || ${#settings[@]} -gt 0 ]]; then
  cmake --preset conda --log-level=WARNING "${settings[@]}" >&2
fi
case $mode in
  --no-build) ;;
  --program-only) cmake --build build --target ckpt >&2 ;;
  *) cmake --build build >&2 ;;
esac
