#!/usr/bin/env bash
# Installs the frameworks that tests and benchmarks compare with into .peers/, on top of .conda/.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=tests/peers/requirements.txt

if ! cmp -s $requirements .peers/installed.txt; then
  echo "setup: installing DeepSpeed, transformers, timm and the other peers into .peers/" >&2
  .conda/bin/python -m venv --clear --system-site-packages .peers
  # pip's torchvision does not load with conda's PyTorch, and conda's would change the libraries in .conda/.
  installer=$(command -v micromamba || command -v mamba || command -v conda)
  "$installer" create --yes --quiet --no-deps --override-channels --channel conda-forge \
    --prefix "$PWD/.peers/torchvision" 'torchvision=0.28.0=cpu_py312*' >&2
  echo "$PWD"/.peers/torchvision/lib/python3.12/site-packages >.peers/lib/python3.12/site-packages/torchvision.pth
  DS_BUILD_OPS=0 .peers/bin/pip install --quiet --no-build-isolation --requirement $requirements >&2
  # Megatron's own requirements are for GPUs.
  .peers/bin/pip install --quiet --no-deps megatron-core==0.21.0 >&2
  cp $requirements .peers/installed.txt
fi
