#!/usr/bin/env bash
# Runs the formatters in checking mode, the linters and the type checker. It needs `tools/setup.sh --no-build` to have run.
# With -DCKPT_UNITY=OFF, clang-tidy sees each file by itself. That takes three times as long, and finds missing includes.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.conda/bin:$PATH

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

sources '*.cpp' '*.hpp' '*.h' | xargs clang-format --dry-run --Werror
sources '*.sh' .ci/run | xargs shellcheck
ruff format --check --quiet
ruff check --quiet
mypy
biome ci --error-on-warnings --colors=off
CONDA_PREFIX=$PWD/.conda tsc --noEmit --allowJs --checkJs --strict --target es2022 --moduleDetection force \
  libckpt/src/commands/page/page.js
python tools/check_includes.py
python tools/check_boundaries.py
cmake --preset lint --log-level=ERROR "$@" >/dev/null
python tools/tidy.py build/lint
