//! Shows progress bars on stderr, if stderr is a terminal.

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

#[derive(Default)]
pub(crate) struct Progress(MultiProgress);

impl Progress {
    /// Adds a bar, which is cleared from the terminal when it is dropped.
    fn bar(&self, length: u64, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.0.add(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub(super) fn reading(&self, files: usize) -> ProgressBar {
        self.bar(files as u64, "Reading  {bar:30} {pos}/{len} files")
    }

    pub(super) fn fetching(&self, run: &str, bytes: u64) -> ProgressBar {
        self.bar(bytes, "Fetching {bar:30} {bytes}/{total_bytes} {wide_msg}").with_message(run.to_owned())
    }
}
