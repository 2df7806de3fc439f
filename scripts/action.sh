#!/usr/bin/env bash
# The two steps of action.yml, which sets their environment. It must work with macOS's bash 3.2.
#
# Usage: action.sh run     becomes `deflake run`, so it gets the runner's signals and ends with the command's status
#        action.sh report  writes the job summary and the annotations; ends with 1 if fail-on matches, and 2 if fail-on is wrong
#
# There is no `set -e`: a fault in deflake gives a warning, and must neither stop the command nor fail the job.
set -u

temporary=${RUNNER_TEMP:-${TMPDIR:-/tmp}}
# GitHub drops a step's whole summary if it is over 1 MiB. This leaves room for a notice.
summary_limit=$((1024 * 1024 - 1024))

# annotate LEVEL MESSAGE
annotate() {
  local message=${2//\%/%25}
  message=${message//$'\r'/%0D}
  printf '::%s title=deflake::%s\n' "$1" "${message//$'\n'/%0A}"
}

# output NAME VALUE
output() {
  printf '%s=%s\n' "$1" "$2" >>"$GITHUB_OUTPUT"
}

absolute() {
  case $1 in
    /*) printf '%s\n' "$1" ;;
    *) printf '%s\n' "$PWD/$1" ;;
  esac
}

# build ROOT. From the action's folder, so that the tested project's choice of toolchain does not apply.
build() {
  local status=0
  echo '::group::Build deflake'
  (cd "$ACTION_PATH" && cargo install --locked --force --path . --root "$1" --target-dir "$1/target") </dev/null || status=$?
  echo '::endgroup::'
  return "$status"
}

run() {
  local script=${INPUT_COMMAND:-} artifacts binary rules options=() wrapper=()
  if [[ ! $script =~ [^[:space:]] ]]; then
    annotate error 'The command input is empty. Set it to the e2e command, such as "make test-e2e".'
    return 2
  fi

  artifacts=$(absolute "${INPUT_ARTIFACTS:-${ARTIFACTS:-_artifacts}}")
  # The suite runs in its own folder, where a relative path would lead somewhere else.
  [[ -z ${INPUT_ARTIFACTS:-}${ARTIFACTS:-} ]] || export ARTIFACTS=$artifacts

  if [[ -n ${INPUT_BINARY:-} ]]; then
    binary=$(absolute "$INPUT_BINARY")
    if ! "$binary" --version </dev/null; then
      annotate warning "$binary does not run, so the command runs without deflake. Check the binary input."
      binary=''
    fi
  elif build "$temporary/deflake-build"; then
    binary=$temporary/deflake-build/bin/deflake
  else
    annotate warning 'deflake could not be built, so the command runs without it. Install a current Rust, or set the binary input.'
    binary=''
  fi
  output artifacts "$artifacts"
  output binary "$binary"
  rules=${INPUT_RULES:+$(absolute "$INPUT_RULES")}
  output rules "$rules"

  # `read` splits without expanding the * of a --pin pattern. Before bash 4.4, `set -u` refuses an empty array.
  read -r -d '' -a options <<<"${INPUT_OPTIONS:-}"
  [[ -z $binary ]] || wrapper=("$binary" run --artifacts "$artifacts" ${rules:+"--rules=$rules"} ${options[@]+"${options[@]}"} --)
  unset ACTION_PATH INPUT_COMMAND INPUT_ARTIFACTS INPUT_OPTIONS INPUT_RULES INPUT_BINARY
  exec ${wrapper[@]+"${wrapper[@]}"} "$BASH" --noprofile --norc -e -o pipefail -c "$script"
}

# summarize MARKDOWN_FILE
summarize() {
  if (($(wc -c <"$1") <= summary_limit)); then
    cat "$1"
  else
    # The notice goes first, because the cut may leave a code block open. Dropping the cut line keeps the UTF-8 whole.
    printf '> This report is cut short to fit a job summary. For all of it, run "deflake diagnose" on the artifacts.\n\n'
    head -c "$summary_limit" "$1" | LC_ALL=C sed '$d'
  fi >>"$GITHUB_STEP_SUMMARY"
}

# first_cause JSON_FILE. A runner need not have jq, and deflake prints one field to a line.
first_cause() {
  awk -F '"' '/^  "items":/ { items = 1 } items && $2 == "cause" { print $4; exit }' "$1"
}

# verdict JSON_FILE
verdict() {
  awk -F '"' '/^  "verdict":/ { print $4; exit }' "$1"
}

report() {
  local binary=${RUN_BINARY:-} artifacts=${RUN_ARTIFACTS:-} fail_on=${INPUT_FAIL_ON:-} status=0 matched=false folder json markdown
  fail_on=${fail_on//[[:space:]]/}
  if [[ -z $binary ]] || ! folder=$(mktemp -d "$temporary/deflake-report.XXXXXX"); then
    echo "deflake could not run, so there is no report${fail_on:+ and fail-on was not checked}." >>"$GITHUB_STEP_SUMMARY"
    output matched false
    output verdict Unknown
    return 0
  fi

  local diagnose=("$binary" diagnose "$artifacts" ${RUN_RULES:+"--rules=$RUN_RULES"})
  json=$folder/diagnoses.json markdown=$folder/report.md
  if "${diagnose[@]}" -o json >"$json"; then
    "${diagnose[@]}" -o markdown ${fail_on:+"--fail-on=$fail_on"} >"$markdown" || status=$?
  else
    annotate warning "$artifacts could not be diagnosed${fail_on:+, so fail-on was not checked}. Any report is of the live run alone."
    json=$artifacts/deflake/diagnoses.json markdown=$artifacts/deflake/report.md
  fi

  case $status:$fail_on in
    0:*) ;;
    1:?*)
      matched=true
      annotate error "The run trips fail-on: $fail_on. See the job summary."
      ;;
    # The same folder was just read without --fail-on, so the list is at fault. A typing mistake must not turn the check off.
    2:?*)
      annotate error "deflake refused fail-on: $fail_on. The log lists the origins that it takes."
      "${diagnose[@]}" -o markdown >"$markdown"
      ;;
    *)
      annotate warning "deflake diagnose ended with $status, so the report may be incomplete."
      status=0
      ;;
  esac

  output matched "$matched"
  if [[ -s $markdown && -s $json ]]; then
    summarize "$markdown"
    "$binary" diagnose "$json" -o github
    output cause "$(first_cause "$json")"
    output verdict "$(verdict "$json")"
    output report "$markdown"
    output diagnoses "$json"
  else
    output verdict Unknown
    echo "deflake wrote no report. The step's log says why." >>"$GITHUB_STEP_SUMMARY"
  fi
  return "$status"
}

case ${1:-} in
  run) run ;;
  report) report ;;
  *)
    echo 'Usage: action.sh run|report' >&2
    exit 2
    ;;
esac
