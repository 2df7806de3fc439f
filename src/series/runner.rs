//! Makes one run of a series, in the folder `run-N`.
//!
//! The folder is laid out as Prow's are, with `build-log.txt` beside `artifacts/`, so `diagnose` and `triage` read it as it is.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::Stop;
use crate::offline::select::{Reader, RunResult};
use crate::plan::{Plan, Write};
use crate::util::tasks::now;

/// Hidden, so that they are not read as the run's artifacts.
const RECORD: &str = ".run.json";
const WRITES: &str = ".writes.jsonl";
const PLAN: &str = ".plan.yaml";

pub(crate) struct Runner {
    pub command: Vec<OsString>,
    /// More options for each `deflake run`.
    pub options: Vec<OsString>,
    pub out: PathBuf,
    pub reader: Reader,
    /// Cancelled by SIGINT or SIGTERM.
    pub interruption: CancellationToken,
    /// Shows a line of progress.
    pub say: fn(&str),
}

/// Written once a run has ended by itself, so a folder without one holds a run that was cut short.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Record {
    pub status: i32,
    pub took: Duration,
    pub ended: Timestamp,
    plan: String,
}

pub(super) fn error_at(path: &Path) -> impl Fn(io::Error) -> Stop {
    move |error| Stop::Error(format!("cannot write to {}: {error}", path.display()))
}

impl Runner {
    pub(super) fn folder(&self, number: usize) -> PathBuf {
        self.out.join(format!("run-{number:03}"))
    }

    /// Every run would fail in the same way, and be counted as the suite's failure.
    pub fn check_command(&self) -> Result<(), String> {
        let program = Path::new(self.command.first().map_or(OsStr::new(""), OsString::as_os_str));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let exists = match program.components().count() {
            1 => std::env::split_paths(&path).any(|folder| folder.join(program).is_file()),
            _ => program.is_file(),
        };
        if exists { Ok(()) } else { Err(format!("cannot run {}: there is no such program", program.display())) }
    }

    /// The record of this run, if an earlier call made it with the same plan.
    pub(super) fn earlier(&self, number: usize, plan: &Plan) -> Result<Option<Record>, Stop> {
        let folder = self.folder(number);
        let record = fs::read(folder.join(RECORD)).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        match record {
            Some(record) if record.plan != plan.to_yaml(&[]) => Err(Stop::Error(format!(
                "{} holds a run of another plan, so this search cannot go on there. Choose another --out",
                folder.display()
            ))),
            record => Ok(record),
        }
    }

    pub(super) async fn run(
        &self,
        number: usize,
        plan: &Plan,
        logs_writes: bool,
        limit: Duration,
    ) -> Result<Record, Stop> {
        if self.interruption.is_cancelled() {
            return Err(Stop::Interrupted);
        }
        let (folder, start) = (self.folder(number), Instant::now());
        let mut child =
            self.prepare(&folder, plan, logs_writes).and_then(|mut it| it.spawn()).map_err(error_at(&folder))?;
        let stop = tokio::select! {
            status = child.wait() => {
                let status = status.map_err(error_at(&folder))?;
                let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
                if status != 0 {
                    // Without deflake's own files, a log alone does not show that its command failed.
                    fs::write(folder.join("finished.json"), r#"{"passed": false}"#).map_err(error_at(&folder))?;
                }
                let record = Record { status, took: start.elapsed(), ended: now(), plan: plan.to_yaml(&[]) };
                let json = serde_json::to_vec(&record).map_err(io::Error::other);
                json.and_then(|json| fs::write(folder.join(RECORD), json)).map_err(error_at(&folder))?;
                return Ok(record);
            }
            () = self.interruption.cancelled() => Stop::Interrupted,
            () = tokio::time::sleep(limit) => Stop::OutOfTime,
        };
        (self.say)(&format!("stopping run {number}, and waiting for it to clean up"));
        if let Some(id) = child.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
        }
        let _ = child.wait().await;
        Err(stop)
    }

    fn prepare(&self, folder: &Path, plan: &Plan, logs_writes: bool) -> io::Result<Command> {
        // Only a folder that deflake made has the plan's file.
        if folder.join(PLAN).exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(&self.out)?;
        fs::create_dir(folder)?;
        fs::write(folder.join(PLAN), plan.to_yaml(&[]))?;
        let artifacts = std::path::absolute(folder.join("artifacts"))?;
        let log = File::create(folder.join("build-log.txt"))?;

        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--end-with-parent", "--artifacts"]).arg(&artifacts).args(&self.options);
        if !plan.perturbations.is_empty() {
            command.arg("--perturb").arg(folder.join(PLAN));
        }
        if logs_writes {
            command.arg("--write-log").arg(folder.join(WRITES));
        }
        // `make test-e2e ARTIFACTS=DIR` would override the variable.
        let with_own_artifacts = |argument: &OsString| {
            if argument.as_encoded_bytes().starts_with(b"ARTIFACTS=") {
                [OsStr::new("ARTIFACTS="), artifacts.as_os_str()].join(OsStr::new(""))
            } else {
                argument.clone()
            }
        };
        command.arg("--").args(self.command.iter().map(with_own_artifacts)).env("ARTIFACTS", &artifacts);
        // In a group of its own, it gets each signal once, from here.
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    /// Without deflake's own files, the run is seen as one that did not have deflake.
    pub(super) async fn diagnose(&self, number: usize, with_own_files: bool) -> RunResult {
        let is_wanted =
            |name: &str| !name.starts_with('.') && (with_own_files || !name.starts_with("artifacts/deflake/"));
        self.reader.diagnose_part(&self.folder(number), is_wanted).await
    }

    pub(super) fn writes(&self, number: usize) -> Vec<Write> {
        let text = fs::read_to_string(self.folder(number).join(WRITES)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
