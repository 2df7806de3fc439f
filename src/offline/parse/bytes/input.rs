//! Lists the files to read: a single file, the files under a folder, or standard input.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::offline::parse::{Gap, bytes::unpack, is_result_file, may_hold_results};

/// A file on disk, or standard input.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    /// `None` for standard input.
    pub file: Option<PathBuf>,
    /// The path that reports show.
    pub name: String,
    /// The absolute path, whose upper folders may name the cluster or the node.
    pub whole_path: String,
    /// The user named this file, as opposed to a folder that contains it.
    pub named_by_user: bool,
    /// This is the only input. If it is an archive, its name is left out of the paths of its files.
    pub alone: bool,
}

impl Input {
    pub fn stdin() -> Self {
        Self { file: None, name: "stdin".into(), whole_path: "stdin".into(), named_by_user: true, alone: true }
    }

    /// A downloaded file. `path` is its path within the run, and `file` is the local copy.
    pub fn copy_of(path: &str, file: PathBuf) -> Self {
        Self { file: Some(file), name: path.into(), whole_path: path.into(), named_by_user: false, alone: false }
    }

    /// Returns the file at `root`, or the files under it. `label` is put before the names of the files in a folder. What cannot be
    /// listed goes into `gaps`.
    pub fn under(root: &Path, label: &Path, gaps: &mut Vec<Gap>) -> io::Result<Vec<Self>> {
        let whole = std::path::absolute(root)?;
        let input = |file: &Path, name: &Path, named_by_user| Self {
            file: Some(file.into()),
            name: name.to_string_lossy().into(),
            whole_path: whole
                .join(file.strip_prefix(root).unwrap_or(file))
                .to_string_lossy()
                .trim_end_matches('/')
                .into(),
            named_by_user,
            alone: named_by_user && label.as_os_str().is_empty(),
        };
        if !root.metadata()?.is_dir() {
            return Ok(vec![input(root, root, true)]);
        }
        let real_root = root.canonicalize()?;
        let mut inputs = Vec::new();
        for entry in
            WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git")
        {
            let name = |path: &Path| label.join(path.strip_prefix(root).unwrap_or(path));
            let mut add_gap = |path: &Path, reason: &str, is_folder: bool| {
                let name = name(path).display().to_string();
                // Only a folder's content shows by its path whether it is among a cluster's logs.
                let may_hold_results =
                    if is_folder { may_hold_results(&format!("{name}/a.xml")) } else { is_result_file(&name) };
                gaps.push(Gap::new(name, reason, may_hold_results));
            };
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let reason = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    add_gap(error.path().unwrap_or(root), &reason, true);
                    continue;
                }
            };
            let path = entry.path();
            if entry.file_type().is_file() {
                inputs.push(input(path, &name(path), false));
            } else if entry.file_type().is_symlink() {
                // The target of a link within the folder is read under its own name.
                if !path.canonicalize().is_ok_and(|target| target.starts_with(&real_root)) {
                    add_gap(path, "a link that leads out of the folder, not followed", path.is_dir());
                }
            } else if !entry.file_type().is_dir() {
                add_gap(path, "not a regular file", false);
            }
        }
        // Naming a folder of one file singles that file out just as well.
        if let [only] = &mut inputs[..] {
            only.named_by_user = only.name.split('/').count() == 1;
        }
        Ok(inputs)
    }

    /// Visits this file or, if it is an archive, each file in it.
    pub(crate) fn unpack(&self, visit: unpack::Visit<'_>) {
        match &self.file {
            Some(path) => unpack::read_file(self, path, visit),
            None => unpack::read_stream(self, &mut io::stdin().lock(), visit),
        }
    }

    /// The file at `path` within this archive.
    pub(crate) fn member(&self, path: &str) -> Self {
        let path = path.replace('\\', "/");
        let path = path.trim_start_matches("./");
        let name = if self.alone { path.into() } else { format!("{}/{path}", self.name) };
        let folder = self.whole_path.rsplit_once('/').map_or("", |(folder, _)| folder);
        Self { file: None, name, whole_path: format!("{folder}/{path}"), named_by_user: false, alone: false }
    }
}
