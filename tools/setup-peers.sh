#!/usr/bin/env bash
# Installs the frameworks that tests and benchmarks compare with into .peers/, on top of .conda/.
set -euo pipefail
cd "$(dirname "$0")/.."
requirements=tests/peers/requirements.txt

if ! cmp -s $requirements .peers/installed.txt; then
  echo "setup: installing DeepSpeed, FairScale and transformers into .peers/" >&2
  .conda/bin/python -m venv --clear --system-site-packages .peers
  DS_BUILD_OPS=0 .peers/bin/pip install --quiet --no-build-isolation --requirement $requirements >&2
  cp $requirements .peers/installed.txt
fi
