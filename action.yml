name: deflake
description: Runs a Cluster API e2e command under deflake, and explains its failures in the job summary

inputs:
  command:
    description: The e2e command, as a bash script that runs with -e and -o pipefail
    required: true
  artifacts:
    description: >-
      The folder that the suite writes to and deflake diagnoses. If it is set, the command gets it as $ARTIFACTS.
      Otherwise the folder is $ARTIFACTS, or _artifacts
    default: ""
  fail-on:
    description: >-
      Fail even if the command passed, when results are unreadable, or a diagnosis has or may have one of these origins, separated by commas:
      environment, product, test, undetermined, any
    default: ""
  options:
    description: Options for `deflake run`, such as `--mode observe`, separated by white space and not quoted
    default: ""
  rules:
    description: The path of a rule file with your own causes
    default: ""
  binary:
    description: >-
      The path of a deflake binary. Without it, cargo builds one from the action's own checkout.
      If there is none that works, the command runs alone, with a warning
    default: ""
  working-directory:
    description: Where the command runs, and where the relative paths in `artifacts`, `rules` and `binary` start
    default: .

outputs:
  verdict:
    description: >-
      Passed; Environment, if every failure has a cause in the environment, so that trying again is reasonable; Failed; or
      Unknown, if results are missing or unreadable and no failure is known
    value: ${{ steps.report.outputs.verdict }}
  cause:
    description: The cause of the first diagnosis, which is the likeliest root cause. Empty if there is none
    value: ${{ steps.report.outputs.cause }}
  matched:
    description: true if the run tripped `fail-on`, otherwise false
    value: ${{ steps.report.outputs.matched }}
  report:
    description: The path of the whole Markdown report. Empty if there is none
    value: ${{ steps.report.outputs.report }}
  diagnoses:
    description: The path of the diagnoses as JSON. Empty if there is no report
    value: ${{ steps.report.outputs.diagnoses }}
  artifacts:
    description: The absolute path of the artifacts folder
    value: ${{ steps.run.outputs.artifacts }}
  binary:
    description: The absolute path of deflake, for later steps. Empty if the command ran alone
    value: ${{ steps.run.outputs.binary }}

runs:
  using: composite
  steps:
    # The runner signals only a step's first process when a job is cancelled, hence the exec.
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_PATH: ${{ github.action_path }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARTIFACTS: ${{ inputs.artifacts }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_RULES: ${{ inputs.rules }}
        INPUT_BINARY: ${{ inputs.binary }}
      run: exec bash "$ACTION_PATH/scripts/action.sh" run

    - id: report
      if: always()
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        RUN_ARTIFACTS: ${{ steps.run.outputs.artifacts }}
        RUN_BINARY: ${{ steps.run.outputs.binary }}
        RUN_RULES: ${{ steps.run.outputs.rules }}
      run: exec bash "$ACTION_PATH/scripts/action.sh" report
