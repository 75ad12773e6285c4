#!/usr/bin/env bash
# Installs Debian's packages for the "system" preset, and those that tools/test-package.sh and the page tests need.
set -euo pipefail

build=(g++ cmake ninja-build libcli11-dev libcurl4-openssl-dev libdeflate-dev libexpat1-dev libfmt-dev libssl-dev
  libutf8proc-dev libzstd-dev nlohmann-json3-dev zlib1g-dev)
tests=(chromium git groff-base)

if [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "${build[@]}" "${tests[@]}" 2>&1 | sort -u) != installed ]]; then
  as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" apt-get update --quiet >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
    "${build[@]}" "${tests[@]}" >&2
fi
