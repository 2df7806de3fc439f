#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, on stable Rust. It needs a C++ compiler.
#
# Usage: fuzz.sh SECONDS
set -euo pipefail

# Cargo calls this script in place of rustc for deflake's own code, which alone is instrumented.
if [[ -n ${DEFLAKE_FUZZ_WRAPPER:-} ]]; then
  exec "$@" -C overflow-checks=on -C debug-assertions=on -C opt-level=1 -C passes=sancov-module \
    -C llvm-args=-sanitizer-coverage-level=4 -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-pc-table -C llvm-args=-sanitizer-coverage-trace-compares
fi

cd "$(dirname "$0")/.."
corpus=target/fuzz/corpus
mkdir -p "$corpus"
tar -cf "$corpus/run.tar" -C examples/run .
gzip -c examples/run/junit.e2e_suite.1.xml >"$corpus/junit.gz"
echo gs://bucket/logs/job/1 >"$corpus/address"
# Prow's files are recognised by their names, which only an archive gives them.
tar -cf "$corpus/prow.tar" -C tests/fuzz/prow .
cp tests/races/*.yaml "$corpus"
# A real recording is longer than an input may be, so it is cut into pieces that each start with its header.
recording=target/fuzz/timeline.jsonl
tar -xOf tests/recordings/faults-containers.tar.xz timeline.jsonl >"$recording"
tail -n +2 "$recording" | split --line-bytes=60000 --filter="{ head -n 1 $recording; cat; } >\$FILE" - "$corpus/recording-"

DEFLAKE_FUZZ_WRAPPER=yes RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/fuzz.sh \
  cargo run --locked --release --features fuzz,libfuzzer-sys/link_libfuzzer --example fuzz -- \
  -max_total_time="$1" -timeout=20 -max_len=65536 -artifact_prefix=target/fuzz/ -print_final_stats=1 \
  "$corpus" examples tests/causes tests/fuzz tests/stored
