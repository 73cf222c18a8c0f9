#!/bin/sh
# Usage: [READERS="index config"] run.sh BUILD_FOLDER LIBFUZZER_FLAG...
# Fuzzes each reader in turn. The inputs that it learns, and any that fail, stay in BUILD_FOLDER/tests/fuzz.
set -eu
seeds=$(dirname "$0")/seeds
folder=$1/tests/fuzz
shift
if [ -w /dev/shm ]; then export TMPDIR="${TMPDIR:-/dev/shm}"; fi  # Each input is written as a file.
for reader in ${READERS:-$(ls "$seeds")}; do
  echo "== $reader"
  mkdir -p "$folder/$reader"
  READER=$reader "$folder/fuzz_readers" -artifact_prefix="$folder/$reader-" -dict="$seeds/../words.txt" \
    -max_len=4096 -timeout=10 -malloc_limit_mb=1024 -verbosity=0 -print_funcs=0 -print_final_stats=1 "$@" \
    "$folder/$reader" "$seeds/$reader"
done
