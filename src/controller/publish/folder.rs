//! The files that `deflake run` keeps up to date, because the suite deletes the clusters that hold the diagnoses.
//!
//! The timeline is the recording of the run: the engine's steps, one on each line, from which the run can be replayed. The output
//! thread does the writes, so that a slow disk cannot stall the controller.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::api::Coverage;
use crate::facts::ContainerExit;
use crate::report::artifact_path::SAVED_LOGS;
use crate::report::{Format, Report};
use crate::rules::Diagnosis;
use crate::rules::recording::Header;
use crate::util::output::write_later;
use crate::util::text::printable;

const LOG: &str = "deflake.log";
const TIMELINE: &str = "timeline.jsonl";
/// How much of the timeline may wait in memory for a disk that has stalled.
const MAX_UNWRITTEN_TIMELINE: usize = 16 << 20;
const DOCKER_EVENTS: &str = "docker-events.log";
/// The limit on all saved logs together.
const MAX_SAVED_LOGS: usize = 64 << 20;
/// What deflake saw live. `diagnose` reads it as evidence, so the final report leaves it as it is and has a JSON file of its own.
const LIVE_JSON: &str = "diagnoses.json";
const FINAL_JSON: &str = "report.json";
const REPORTS: [(&str, Format); 4] = [
    ("report.txt", Format::Text),
    ("report.md", Format::Markdown),
    ("report.html", Format::Html),
    ("junit.deflake.xml", Format::Junit),
];

/// Replaces the live reports with one that has the suite's artifacts behind it too.
pub(crate) fn save_final_report(folder: &Path, report: &Report) -> Result<(), Box<dyn Error>> {
    // The JSON goes first, because the controller leaves the others alone once it exists.
    save(folder, &[&[(FINAL_JSON, Format::Json)], &REPORTS[..]].concat(), "final", report)
}

fn save_live_report(folder: &Path, report: &Report) -> Result<(), Box<dyn Error>> {
    let reports = if folder.join(FINAL_JSON).exists() { &[][..] } else { &REPORTS };
    save(folder, &[&[(LIVE_JSON, Format::Json)], reports].concat(), "partial", report)
}

/// Each file is replaced in one step, so a kill or a full disk never leaves half of one. Two processes can write at once, so each has
/// its own `suffix` for the unfinished files.
fn save(folder: &Path, files: &[(&str, Format)], suffix: &str, report: &Report) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(folder)?;
    for (name, format) in files {
        let unfinished = folder.join(format!(".{name}.{suffix}"));
        fs::write(&unfinished, report.render(*format)?)?;
        fs::rename(unfinished, folder.join(name))?;
    }
    Ok(())
}

/// What the output thread has not yet taken.
#[derive(Debug, Default)]
struct Unwritten {
    /// Only the latest, so that earlier reports are never rendered.
    report: Option<(Vec<Diagnosis>, Coverage)>,
    timeline: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    unwritten: Arc<Mutex<Unwritten>>,
    /// The size of each saved log, by its path below the folder.
    saved_logs: Arc<Mutex<BTreeMap<String, usize>>>,
    failed: Arc<AtomicBool>,
    /// Tells the user of the first failure. The log is in this folder too, so it cannot.
    warn: fn(&str),
}

impl Folder {
    /// The results of an earlier run move to `deflake.1`, `deflake.2` and so on, because the steps of one job share their artifacts.
    pub fn create(artifacts: &Path, warn: fn(&str)) -> io::Result<Self> {
        let path = std::path::absolute(artifacts.join("deflake"))?;
        if path.join(LOG).exists() {
            let free =
                (1..u32::MAX).map(|number| path.with_extension(number.to_string())).find(|older| !older.exists());
            fs::rename(&path, free.unwrap_or_default())?;
        }
        let folder = Self { path, unwritten: Arc::default(), saved_logs: Arc::default(), failed: Arc::default(), warn };
        folder.open_to_append(LOG)?;
        Ok(folder)
    }

    /// Whether any write has failed, which the user has then been told.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// This blocks, so it is for the output thread.
    pub fn append_to_log(&self, line: &[u8]) {
        if let Err(error) = self.open_to_append(LOG).and_then(|mut log| log.write_all(line)) {
            self.note_failure(&error);
        }
    }

    /// Writes a log that is already redacted, in place of any earlier copy. Returns its path below the artifacts folder, or `None` if
    /// it was not saved. This blocks.
    pub fn save_log(&self, path: &[String], text: &str) -> Option<String> {
        // The names come from a cluster, and must not lead out of the folder.
        let safe = |name: &String| {
            name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_").replace("..", "_")
        };
        let names: Vec<_> = path.iter().filter(|name| !name.is_empty()).map(safe).collect();
        let path = format!("{SAVED_LOGS}/{}", names.join("/"));
        let mut sizes = self.saved_logs.lock().unwrap_or_else(PoisonError::into_inner);
        let others: usize = sizes.iter().filter(|(other, _)| **other != path).map(|(_, size)| size).sum();
        if others + text.len() > MAX_SAVED_LOGS {
            return None;
        }
        sizes.insert(path.clone(), text.len());
        let file = self.path.join(&path);
        let written = fs::create_dir_all(file.parent()?).and_then(|()| fs::write(&file, text));
        written.inspect_err(|error| self.note_failure(error)).ok()?;
        Some(format!("deflake/{path}"))
    }

    /// Has the output thread add a container's exit to the list of Docker's events.
    pub fn append_exit_later(&self, exit: &ContainerExit) {
        let line = format!("{} {}\n", exit.time, printable(&exit.to_string()));
        let folder = self.clone();
        write_later(move || {
            let name = format!("{SAVED_LOGS}/{DOCKER_EVENTS}");
            let file = fs::create_dir_all(folder.path.join(SAVED_LOGS)).and_then(|()| folder.open_to_append(&name));
            if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
                folder.note_failure(&error);
            }
        });
    }

    /// Files are opened afresh for each write, because a suite may empty its artifacts when it starts.
    fn open_to_append(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        File::options().create(true).append(true).open(self.path.join(name))
    }

    /// Has the output thread render and write the reports.
    pub(super) fn save_later(&self, diagnoses: Vec<Diagnosis>, coverage: Coverage) {
        self.unwritten().report = Some((diagnoses, coverage));
        let folder = self.clone();
        write_later(move || {
            let Some((diagnoses, coverage)) = folder.unwritten().report.take() else { return };
            if let Err(error) = save_live_report(&folder.path, &super::report_of(&diagnoses, coverage)) {
                folder.note_failure(&*error);
            }
        });
    }

    /// Has the output thread append these lines to the timeline.
    pub(super) fn append_to_timeline_later(&self, header: Header, lines: Vec<u8>) {
        self.unwritten().timeline.extend(lines);
        let folder = self.clone();
        write_later(move || {
            let lines = std::mem::take(&mut folder.unwritten().timeline);
            // After a failed write, later steps would be replayed without the ones that were lost.
            if !folder.has_failed()
                && let Err(error) = folder.append_to_timeline(&header, &lines)
            {
                folder.note_failure(&error);
            }
        });
    }

    pub(super) fn is_timeline_stalled(&self) -> bool {
        self.unwritten().timeline.len() > MAX_UNWRITTEN_TIMELINE
    }

    /// Writes the header whenever the file is new, because a suite may empty its artifacts when it starts.
    fn append_to_timeline(&self, header: &Header, lines: &[u8]) -> io::Result<()> {
        let mut file = self.open_to_append(TIMELINE)?;
        if file.metadata()?.len() == 0 {
            file.write_all(format!("{}\n", serde_json::to_string(header)?).as_bytes())?;
        }
        file.write_all(lines)
    }

    fn unwritten(&self) -> MutexGuard<'_, Unwritten> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_failure(&self, error: &dyn Error) {
        if !self.failed.swap(true, Ordering::Relaxed) {
            let path = self.path.display();
            (self.warn)(&format!(
                "cannot write to {path}: {error}. The results there may be incomplete; the command is not affected."
            ));
        }
    }
}
