#!/usr/bin/env bash
# Sets up, builds, and runs the three main commands on the checkpoints in samples/.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh --program-only
rm -rf build/demo
mkdir build/demo

show() {
  printf '\n$ ckpt %s\n' "$*"
  build/bin/ckpt "$@"
}

show strip-prefix samples/ddp.pt build/demo/plain.pt
show consolidate samples/fsdp-step-3 build/demo/full.pt
show hash build/demo/plain.pt build/demo/full.pt
printf '\nThe program is build/bin/ckpt. Try: build/bin/ckpt inspect build/demo/full.pt\n'
