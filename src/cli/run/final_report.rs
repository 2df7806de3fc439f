//! The last step of `deflake run`: reads the suite's artifacts together with deflake's own recording, and ties the diagnoses to the
//! tests that failed.
//!
//! It runs in a process of its own. A folder that is too large or a disk that hangs then costs no more than the time limit, and running out
//! of memory cannot change the exit status. When a signal asks the command to stop, an early report is written from what there is by
//! then, in case the job is killed before the command ends.

use std::error::Error;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clap::Args;
use jiff::{SignedDuration, Timestamp};

use super::artifacts::folders_of_suites;
use crate::cli::options::RulesFile;
use crate::controller::publish::save_final_report;
use crate::offline::select::Reader;
use crate::report::{Format, wants_colour};

/// The name of the hidden subcommand.
pub(crate) const NAME: &str = "final-report";
/// How often the parent checks for a signal while it waits.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An early report that has run for less than this when the command ends is not worth waiting for.
const JUST_STARTED: Duration = Duration::from_secs(2);
/// File systems take modification times from a coarser clock, which can lag.
const CLOCK_LAG: SignedDuration = SignedDuration::from_millis(20);
/// `diagnoses.json`, `timeline.jsonl`, `junit.deflake.xml` and `deflake.log`. With no other file, there is nothing to add to the live report.
const OWN_FILES: usize = 4;

#[derive(Args, Debug)]
#[group(id = "final-report")]
pub(crate) struct Options {
    /// deflake's own folder within the artifacts.
    folder: PathBuf,
    /// The artifacts folder as the user gave it.
    artifacts: PathBuf,
    /// When the command started.
    started: Timestamp,
    #[arg(long)]
    colour: bool,
    #[command(flatten)]
    rules: RulesFile,
}

/// Runs in the child process. Returns the report as text, which is empty if the command left no artifacts.
pub(crate) async fn write(options: Options) -> Result<String, Box<dyn Error>> {
    let artifacts = options.folder.parent().ok_or("the results folder has no parent")?;
    // The parent has already warned of a rule file that cannot be used.
    let reader = Reader::new(SignedDuration::ZERO, options.rules.load().unwrap_or_default());
    let mut run = reader
        .diagnose_new_files(
            artifacts,
            &folders_of_suites(&options.artifacts),
            options.started.saturating_sub(CLOCK_LAG)?.into(),
        )
        .await?;
    let files = run.report.coverage.as_ref().and_then(|coverage| coverage.artifacts.as_ref()).map_or(0, |it| it.files);
    if files <= OWN_FILES && run.tests.is_empty() {
        return Ok(String::new());
    }
    run.add_excerpts();
    save_final_report(&options.folder, &run.report)?;
    run.report.render_with(Format::Text, options.colour)
}

/// What the parent needs to start the child.
pub(super) struct Request<'a> {
    pub folder: &'a Path,
    pub artifacts: &'a Path,
    pub started: Timestamp,
    pub rules: Option<&'a Path>,
    pub time_limit: Duration,
}

/// A child process that writes a report.
pub(super) struct Writer {
    child: Child,
    started: Instant,
}

impl Drop for Writer {
    /// There is no wait for it to die, because a process that hangs on a disk may never do so.
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

impl Request<'_> {
    /// Returns the report as text, `None` if there is nothing to add to the live report, or why the child did not finish.
    pub fn run(
        &self,
        early: Option<Writer>,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<Option<String>, String> {
        let start = Instant::now();
        let mut reason_to_stop = || {
            let is_late = start.elapsed() >= self.time_limit;
            is_interrupted()
                .then_some("a signal stopped it")
                .or(is_late.then_some("it took longer than --report-timeout"))
        };
        // The early report must not be written over the final one.
        if let Some(early) = early.filter(|early| early.started.elapsed() >= JUST_STARTED) {
            early.finish(&mut reason_to_stop)?;
        }
        self.start().map_err(|error| error.to_string())?.finish(&mut reason_to_stop)
    }

    pub fn start(&self) -> io::Result<Writer> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("deflake").arg(NAME);
        if wants_colour(&io::stderr()) {
            command.arg("--colour");
        }
        if let Some(rules) = self.rules {
            command.arg("--rules").arg(std::path::absolute(rules)?);
        }
        command.arg("--").args([self.folder, self.artifacts]).arg(self.started.to_string());
        // In a group of its own, it outlives the signals that end the job.
        let child = command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        Ok(Writer { child, started: Instant::now() })
    }
}

impl Writer {
    fn finish(mut self, reason_to_stop: &mut dyn FnMut() -> Option<&'static str>) -> Result<Option<String>, String> {
        let (sender, receiver) = mpsc::channel();
        let mut stdout = self.child.stdout.take().ok_or("its output cannot be read")?;
        let reading = std::thread::Builder::new().spawn(move || {
            let mut text = String::new();
            sender.send(stdout.read_to_string(&mut text).map(|_| text))
        });
        reading.map_err(|error| error.to_string())?;
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(text) => {
                    return match (self.child.wait(), text) {
                        (Ok(status), Ok(text)) if status.success() => Ok(Some(text).filter(|text| !text.is_empty())),
                        (Ok(status), _) => Err(format!("it ended with {status}")),
                        (Err(error), _) => Err(error.to_string()),
                    };
                }
                Err(RecvTimeoutError::Disconnected) => return Err("its output cannot be read".into()),
                Err(RecvTimeoutError::Timeout) => reason_to_stop().map_or(Ok(()), Err)?,
            }
        }
    }
}
