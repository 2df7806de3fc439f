//! The files that `deflake run` keeps up to date, because the suite deletes the clusters that hold the diagnoses.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::report::{Format, Report};
use crate::util::output::write_later;

const LOG: &str = "deflake.log";
const REPORTS: [(&str, Format); 5] = [
    ("diagnoses.json", Format::Json),
    ("report.txt", Format::Text),
    ("report.md", Format::Markdown),
    ("report.html", Format::Html),
    ("junit.deflake.xml", Format::Junit),
];

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// The latest report that the output thread has not yet taken. Earlier ones are never rendered.
    unsaved: Arc<Mutex<Option<Report>>>,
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
        let folder = Self { path, unsaved: Arc::default(), failed: Arc::default(), warn };
        folder.open_log()?;
        Ok(folder)
    }

    /// Whether any write has failed, which the user has then been told.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// This blocks, so it is for the output thread.
    pub fn append_to_log(&self, line: &[u8]) {
        if let Err(error) = self.open_log().and_then(|mut log| log.write_all(line)) {
            self.note_failure(&error);
        }
    }

    /// Opens the log afresh for each line, because a suite may empty its artifacts when it starts.
    fn open_log(&self) -> io::Result<File> {
        fs::create_dir_all(&self.path)?;
        File::options().create(true).append(true).open(self.path.join(LOG))
    }

    /// Has the output thread render and write the report.
    pub(super) fn save_later(&self, report: Report) {
        *self.unsaved.lock().unwrap_or_else(PoisonError::into_inner) = Some(report);
        let folder = self.clone();
        write_later(move || {
            let report = folder.unsaved.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(Err(error)) = report.map(|report| folder.save(&report)) {
                folder.note_failure(&*error);
            }
        });
    }

    /// Each file is replaced in one step, so a kill or a full disk never leaves half of one.
    fn save(&self, report: &Report) -> Result<(), Box<dyn Error>> {
        fs::create_dir_all(&self.path)?;
        for (name, format) in REPORTS {
            let partial = self.path.join(format!(".{name}.partial"));
            fs::write(&partial, report.render(format)?)?;
            fs::rename(partial, self.path.join(name))?;
        }
        Ok(())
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
