#!/usr/bin/env bash
# Tests each way to get ckpt: the archives, the installed package, the system's compiler and FetchContent.
# It needs tools/setup-debian.sh to have run. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh
.conda/bin/python -m pytest -q tests/package "$@"
