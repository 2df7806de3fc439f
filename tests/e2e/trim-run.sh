#!/usr/bin/env bash
# Packs the output of a run as a fixture in tests/runs, without keys, tokens, local paths or the files that hold no evidence.
#
# Usage: trim-run.sh RUN_FOLDER NAME
# RUN_FOLDER is the one above `artifacts`. The recording of `deflake run`, and the diagnoses that it must give, go to tests/recordings.
# With --recording-only as a third argument, only they are packed.
# A run of the blind benchmark is given by the folder of its scores.jsonl. It goes to tests/blind.
set -euo pipefail

run=$(realpath "$1")
checkout=$(cd "$(dirname "$0")/../.." && pwd)
cache=${DEFLAKE_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/deflake-lab}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# copy_lab FROM TO
copy_lab() {
  local name
  mkdir -p "$2"
  for name in artifacts injections mutations.json; do [[ ! -e $1/$name ]] || cp -r "$1/$name" "$2/"; done
}

if [[ -f $run/scores.jsonl ]]; then
  for lab in "$run"/*/passed; do copy_lab "${lab%/*}" "$work/$(basename "${lab%/*}")"; done
else
  copy_lab "$run" "$work"
  rm -rf "$work/artifacts/deflake/saved-logs"
fi
find "$work" -depth \( -path '*/metrics/*' -o -name '*-cluster-template.yaml' -o -name '*-log-metadata.json' -o -name kern.log \
  -o -name containerd-info.txt -o -path '*/deflake/report.*' -o -name junit.deflake.xml \) -type f -delete
find "$work" -type d -empty -delete

# CAPD logs a failed machine's bootstrap data, with the cluster's keys in it, as one long base64 string.
# shellcheck disable=SC2016 # The variables are Perl's.
find "$work" -type f -print0 | RUN=$run CHECKOUT=$checkout CACHE=$cache MODULES=$("$cache/bin/go" env GOMODCACHE) xargs -0 perl -0777 -pi -e '
  s{\Q$ENV{RUN}\E}{/logs}g;
  s{\Q$ENV{CHECKOUT}\E}{/src/deflake}g;
  s{\Q$ENV{CACHE}\E}{/cache}g;
  s{\Q$ENV{MODULES}\E}{/go/pkg/mod}g;
  s{-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----}{REMOVED}gs;
  s{eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+}{REMOVED}g;
  s{[A-Za-z0-9+/]{400,}=*}{REMOVED}g;
  s{(?<![\w.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![\w.-])}{REMOVED}g;
'

# pack FOLDER_UNDER_TESTS NAME TAR_ARGUMENTS...
pack() {
  mkdir -p "$checkout/tests/$1"
  tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 "${@:3}" | xz -9 >"$checkout/tests/$1/$2.tar.xz"
  ls -l "$checkout/tests/$1/$2.tar.xz"
}

if [[ -f $run/scores.jsonl ]]; then
  pack blind "$2" --directory "$work" .
  exit
fi
if [[ -f $work/artifacts/deflake/timeline.jsonl ]]; then
  pack recordings "$2" --directory "$work/artifacts/deflake" timeline.jsonl diagnoses.json
  rm "$work/artifacts/deflake/timeline.jsonl"
fi
[[ ${3:-} == --recording-only ]] || pack runs "$2" --directory "$work" .
