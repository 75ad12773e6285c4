#!/usr/bin/env bash
# Sets up, builds and runs the tests. Other arguments go to pytest.
#   --peers  also tests against DeepSpeed, transformers, timm and the other peers, and downloads GPT-2 and ResNet-18
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh
build/bin/library-tests
build/bin/advice-tests
build/bin/trainer-tests
if [[ ${1-} == --peers ]]; then
  shift
  tools/setup-peers.sh
  PATH=$PWD/.conda/bin:$PATH .peers/bin/python -m pytest -q --numprocesses auto tests/cli tests/python tests/remote tests/peers "$@"
else
  .conda/bin/python -m pytest -q --numprocesses auto "$@"
fi
