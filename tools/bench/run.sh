#!/usr/bin/env bash
# Sets up, makes inputs, and times ckpt beside the Python way and the machine's limit. See --help.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools/setup.sh
tools/setup-peers.sh
PATH=$PATH:$PWD/.conda/bin exec .peers/bin/python tools/bench/bench.py "$@"
