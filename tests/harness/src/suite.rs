//! Runs the Ginkgo suite in tests/e2e, with or without deflake, and reads what it leaves.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use super::{DEFLAKE, Docker, Process, Run, cache, deflake_image, docker, logs, repository, say};
use crate::runs::{diagnose, diagnose_without_own_folder, replayable_parts};
use crate::series::Series;

/// The groups of programs that a run in the lab needs.
pub const SUITE_PROGRAMS: [&str; 3] = ["e2e/suite", "e2e/docker", "e2e/providers"];
/// What config.yaml preloads on every CAPD node.
pub const PRELOADED_IMAGE: &str = "registry.test/preloaded:dev";

const OLDEST_RELEASE: &str = "v1.9";

/// The value of one of `make e2e`'s variables.
pub fn e2e_setting(name: &str, default: &str) -> String {
    env::var(format!("DEFLAKE_E2E_{name}")).ok().filter(|value| !value.is_empty()).unwrap_or(default.into())
}

fn release() -> String {
    e2e_setting("CAPI", OLDEST_RELEASE)
}

impl Docker {
    /// Starts the engine, with every image that the suite would otherwise pull.
    pub fn for_suite() -> Self {
        say("Starting Docker, and loading the images");
        let engine = Self::start();
        engine.load_folder("common");
        engine.load_folder(&release());
        engine
    }

    fn load_folder(&self, name: &str) {
        for archive in fs::read_dir(cache("e2e/images").join(name)).unwrap() {
            self.load(&archive.unwrap().path());
        }
    }

    /// Adds the images that clusterctl upgrades from, with the tag `older`, if the suite is of a later release.
    pub fn load_older_providers(&self) {
        if release() == OLDEST_RELEASE {
            return;
        }
        self.load_folder(OLDEST_RELEASE);
        let mut images =
            docker("images --filter reference=gcr.io/k8s-staging-cluster-api/*:dev --format {{.Repository}}");
        for image in images.succeed().lines() {
            docker(&format!("tag {image}:dev {image}:older")).succeed();
        }
        // Both releases' archives have the tag `dev`.
        self.load_folder(&release());
    }
}

/// How deflake takes part in a run. The text is more flags for `deflake run` or for `helm install`.
#[derive(Clone, Copy)]
pub enum Protection<'a> {
    None,
    Run(&'a str),
    Chart(&'a str),
}

pub struct Suite {
    ginkgo_flags: Vec<String>,
    suite_flags: BTreeMap<String, String>,
}

impl Suite {
    /// The specs whose label matches the regular expression.
    pub fn matching(label: &str) -> Self {
        Self { ginkgo_flags: vec![format!("--label-filter=/{label}/")], suite_flags: BTreeMap::new() }
    }

    /// Some rows of a table of faults. Its path is relative to tests/e2e.
    pub fn with_faults(table: &str, names: &[&str]) -> Self {
        let path = repository("tests/e2e").join(table);
        Self::matching(&format!("^({})$", names.join("|"))).flag("faults", &path.display().to_string())
    }

    /// Runs so many specs at once.
    pub fn processes(mut self, count: &str) -> Self {
        self.ginkgo_flags.push(format!("--procs={count}"));
        self
    }

    /// One of the `-e2e.` flags in `suite_test.go`.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.suite_flags.insert(name.into(), value.into());
        self
    }

    /// Adds a script to one of the suite's hooks, after any that it has. Each runs in a shell of its own.
    pub fn script(mut self, hook: &str, script: &str) -> Self {
        self.suite_flags.entry(hook.into()).or_default().extend(["(\n", script, "\n)\n"]);
        self
    }

    /// The command, which writes to the folder in `$ARTIFACTS` and beside it.
    fn command_line(&self) -> Vec<String> {
        let script = r#"exec "$0" --output-dir="$ARTIFACTS" "$@" -e2e.output="$(dirname "$ARTIFACTS")""#;
        let folder = cache("e2e").join(release());
        let in_release = |name: &str| folder.join(name).display().to_string();
        let mut line = ["sh", "-c", script, &in_release("ginkgo")].map(String::from).to_vec();
        line.extend(
            "-v --trace --no-color --fail-on-empty --timeout=110m --junit-report=junit.e2e_suite.1.xml"
                .split(' ')
                .map(String::from),
        );
        line.extend(self.ginkgo_flags.clone());
        line.extend([
            in_release("e2e.test"),
            "--".into(),
            format!("-e2e.source={}", repository("tests/e2e").display()),
        ]);
        line.push(format!("-e2e.release={}", folder.display()));
        line.extend(self.suite_flags.iter().map(|(name, value)| format!("-e2e.{name}={value}")));
        line
    }

    pub fn into_series(self) -> Series {
        Series { options: Vec::new(), command: self.command_line() }
    }

    pub fn start(mut self, protection: Protection<'_>) -> SuiteRun {
        let artifacts = logs().join("artifacts");
        let mut line = Vec::new();
        match protection {
            Protection::Run(flags) => line.extend(
                [DEFLAKE.as_str(), "run"].into_iter().chain(flags.split_whitespace()).chain(["--"]).map(String::from),
            ),
            Protection::Chart(flags) => {
                self =
                    self.script("after-kind", &readme_install(flags)).script("before-teardown", &save_chart_results());
            }
            Protection::None => {}
        }
        line.extend(self.command_line());
        let process = Command::new(&line[0]).args(&line[1..]).env("ARTIFACTS", &artifacts).start("suite");
        say(&format!("The suite is running. Its output is in {}", logs().join("suite.log").display()));
        SuiteRun { process, artifacts }
    }
}

/// The README's commands, after `make image`.
fn readme_install(flags: &str) -> String {
    format!(
        "cd '{}'
        kind load image-archive '{}'
        helm install deflake charts/deflake --namespace deflake-system --create-namespace --wait {flags}",
        repository("").display(),
        deflake_image().display()
    )
}

/// Saves the chart's results under the names that `deflake run` gives its own.
fn save_chart_results() -> String {
    format!(
        r#"mkdir "$RUN/artifacts/deflake" && cd "$_"
        '{0}' report --output json >diagnoses.json
        '{0}' report >report.txt
        kubectl logs --namespace deflake-system deployment/deflake-controller >deflake.log"#,
        *DEFLAKE
    )
}

pub struct SuiteRun {
    pub process: Process,
    pub artifacts: PathBuf,
}

impl SuiteRun {
    /// Waits for the suite to end, and returns whether it passed.
    pub fn passes(&mut self) -> bool {
        let passed = self.process.wait_without_limit().success();
        let log = self.process.log();
        let summary =
            log.lines().filter(|line| ["Ran ", "SUCCESS!", "FAIL!"].iter().any(|start| line.starts_with(start)));
        say(&summary.collect::<Vec<_>>().join(" "));
        say(&format!("The artifacts are in {}", self.artifacts.display()));
        passed
    }

    /// A file that deflake wrote during the run.
    pub fn live_file(&self, name: &str) -> String {
        fs::read_to_string(self.artifacts.join("deflake").join(name)).unwrap()
    }

    pub fn live_report(&self) -> Value {
        serde_json::from_str(&self.live_file("diagnoses.json")).unwrap()
    }

    /// What `deflake diagnose` says of the artifacts, deflake's own among them.
    pub fn diagnose(&self) -> Value {
        diagnose(&self.artifacts)
    }

    /// Checks that the recording of `deflake run`, by itself, gives the diagnoses that were published live.
    pub fn expect_replay_to_match(&self) {
        let timeline = self.artifacts.join("deflake/timeline.jsonl");
        let replayed = diagnose(&timeline);
        assert_eq!(replayed["coverage"]["gaps"], serde_json::json!([]));
        assert_eq!(replayable_parts(&replayed), replayable_parts(&self.live_report()));
        let kibibytes = timeline.metadata().unwrap().len() >> 10;
        say(&format!("Replaying {kibibytes} KiB gives the same {} diagnoses", items(&replayed).len()));
    }

    /// What it says of the artifacts that the suite would have left without deflake.
    pub fn diagnose_suite_artifacts(&self) -> Value {
        diagnose_without_own_folder(&self.artifacts)
    }
}

/// The diagnoses in a report.
pub fn items(report: &Value) -> &[Value] {
    report["items"].as_array().unwrap()
}

pub fn causes_in(report: &Value) -> Vec<&str> {
    items(report).iter().map(|diagnosis| super::text(&diagnosis["spec"]["cause"])).collect()
}
