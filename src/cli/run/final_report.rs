//! The last step of `deflake run`: reads the suite's artifacts together with deflake's own recording, and ties the diagnoses to the
//! tests that failed.
//!
//! It runs in a process of its own. A folder that is too large or a disk that hangs then costs no more than the time limit, and running out
//! of memory cannot change the exit status.

use std::error::Error;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clap::Args;
use jiff::{SignedDuration, Timestamp};

use crate::cli::options::RulesFile;
use crate::controller::publish::save_final_report;
use crate::offline::select::Reader;
use crate::report::{Format, wants_colour};

/// The name of the hidden subcommand.
pub(crate) const NAME: &str = "final-report";
/// How often the parent checks for a signal while it waits.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// File systems take modification times from a coarser clock, which can lag.
const CLOCK_LAG: SignedDuration = SignedDuration::from_millis(20);
/// `diagnoses.json`, `timeline.jsonl`, `junit.deflake.xml` and `deflake.log`. With no other file, there is nothing to add to the live report.
const OWN_FILES: usize = 4;

#[derive(Args, Debug)]
#[group(id = "final-report")]
pub(crate) struct Options {
    /// deflake's own folder within the artifacts.
    folder: PathBuf,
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
    let mut run = reader.diagnose_new_files(artifacts, options.started.saturating_sub(CLOCK_LAG)?.into()).await?;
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
    pub started: Timestamp,
    pub rules: Option<&'a Path>,
    pub time_limit: Duration,
}

impl Request<'_> {
    /// Returns the report as text, `None` if there is nothing to add to the live report, or why the child did not finish.
    pub fn run(&self, mut is_interrupted: impl FnMut() -> bool) -> Result<Option<String>, String> {
        let mut child = self.spawn().map_err(|error| error.to_string())?;
        let (sender, receiver) = mpsc::channel();
        let mut stdout = child.stdout.take().ok_or("its output cannot be read")?;
        let reading = std::thread::Builder::new().spawn(move || {
            let mut text = String::new();
            sender.send(stdout.read_to_string(&mut text).map(|_| text))
        });
        let start = Instant::now();
        let reason = loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(text) => {
                    return match (child.wait(), text) {
                        (Ok(status), Ok(text)) if status.success() => Ok(Some(text).filter(|text| !text.is_empty())),
                        (Ok(status), _) => Err(format!("it ended with {status}")),
                        (Err(error), _) => Err(error.to_string()),
                    };
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break reading.err().map(|error| error.to_string()).unwrap_or_default();
                }
                Err(_) if is_interrupted() => break "a signal stopped it".into(),
                Err(_) if start.elapsed() >= self.time_limit => break "it took longer than --report-timeout".into(),
                Err(_) => {}
            }
        };
        // There is no wait for it to die, because a process that hangs on a disk may never do so.
        let _ = child.kill();
        Err(reason)
    }

    fn spawn(&self) -> io::Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("deflake").arg(NAME).arg(self.folder).arg(self.started.to_string());
        if wants_colour(&io::stderr()) {
            command.arg("--colour");
        }
        if let Some(rules) = self.rules {
            command.arg("--rules").arg(std::path::absolute(rules)?);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()
    }
}
