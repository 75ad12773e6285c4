#!/usr/bin/env bash
# Runs the quick tests against real DeepSpeed and transformers. Other arguments go to pytest.
# It installs only those two, into build/quick-peers/, and downloads no model. It needs `tools/setup.sh` to have run.
# `tools/test.sh --peers` runs the tests against all peers.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=build/quick-peers
wanted=$(grep -E '^(deepspeed|transformers)==' tests/peers/requirements.txt)

if ! cmp -s <(echo "$wanted") $prefix/installed.txt; then
  echo "setup: installing DeepSpeed and transformers into $prefix/" >&2
  .conda/bin/python -m venv --clear --system-site-packages --without-pip $prefix
  # The tests import a small part of them, so compiling all of it would take longer than it saves.
  DS_BUILD_OPS=0 $prefix/bin/python -m pip install --quiet --no-build-isolation --no-compile --requirement <(echo "$wanted") >&2
  echo "$wanted" >$prefix/installed.txt
fi
PATH=$PWD/.conda/bin:$PATH $prefix/bin/python -m pytest -q tests/peers/test_quick.py "$@"
