#!/usr/bin/env bash
# Runs the library's tests under ASan and UBSan, the executor's under TSan, and each fuzz target.
# It needs tools/setup.sh to have run.
#   tools/sanitize.sh                    a short, seeded pass of each target
#   tools/sanitize.sh SECONDS [TARGET]   fuzzes for that long; the corpus grows in build/sanitized/corpus
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.conda/bin:$PATH
build=build/sanitized

cmake --preset sanitized --log-level=WARNING >&2
cmake --build --preset sanitized >&2
PYTHONPATH=tests/support python -W ignore tests/fuzz/make_seeds.py $build/seeds

if [[ $# -eq 0 ]]; then
  $build/bin/library-tests '~[slow]'
  setarch -R $build/bin/executor-tests # TSan cannot start under every kernel's address randomisation
  rm -rf $build/corpus
fi

folders="deepspeed ranks hub megatron adapter"
for target in ${2:-pickle zip legacy tar safetensors dcp packed pt2 config replies $folders}; do
  # A whole folder takes longer to read, and seldom survives several mutations. The others keep libFuzzer's
  # usual -len_control, which it turns off in a program that has a mutator of its own.
  if [[ " $folders " == *" $target "* ]]; then
    runs=150 tuning=(-max_len=65536 -mutate_depth=2)
  else
    runs=2000 tuning=(-len_control=100)
  fi
  if [[ $# -eq 0 ]]; then budget=(-seed=1 "-runs=$runs"); else budget=("-max_total_time=$1"); fi
  mkdir -p "$build/corpus/$target"
  log=$build/$target.log
  if ! CKPT_FUZZ_TARGET=$target $build/bin/fuzz "${budget[@]}" "${tuning[@]}" -timeout=20 \
    -artifact_prefix="$build/$target-" "$build/corpus/$target" "$build/seeds/$target" 2>"$log"; then
    tail -n 60 "$log"
    exit 1
  fi
  echo "$target: $(grep DONE "$log")"
done
