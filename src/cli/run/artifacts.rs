//! Works out where the suite writes its artifacts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// Enough for a suite in `test/e2e/PROVIDER/SUITE`.
const MAX_SUITE_DEPTH: usize = 4;

/// A variable on the command line, as in `make test-e2e ARTIFACTS=DIR`, overrides the environment's.
pub(super) fn folder_of(command: &[OsString]) -> PathBuf {
    let in_command =
        command.iter().rev().find_map(|argument| argument.to_str()?.strip_prefix("ARTIFACTS=")).map(OsString::from);
    let folder = in_command.or_else(|| std::env::var_os("ARTIFACTS")).filter(|path| !path.is_empty());
    folder.map_or("_artifacts".into(), PathBuf::from)
}

/// Go runs a suite in its package's folder, so the suite resolves a relative path from there. Returns each such folder that exists.
pub(super) fn folders_of_suites(artifacts: &Path) -> Vec<PathBuf> {
    let Some(own) = artifacts.canonicalize().ok().filter(|_| artifacts.is_relative()) else { return Vec::new() };
    let is_searched = |entry: &walkdir::DirEntry| {
        entry.file_type().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let folders = WalkDir::new(".")
        .min_depth(1)
        .max_depth(MAX_SUITE_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_searched)
        .flatten();
    let has_go_tests = |folder: &Path| {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|file| file.file_name().as_encoded_bytes().ends_with(b"_test.go"))
    };
    let is_another =
        |folder: &PathBuf| folder.canonicalize().is_ok_and(|it| !it.starts_with(&own) && !own.starts_with(it));
    let packages = folders.filter(|entry| is_another(&entry.path().join(artifacts)) && has_go_tests(entry.path()));
    packages.map(|entry| entry.path().strip_prefix(".").unwrap_or(entry.path()).join(artifacts)).collect()
}
