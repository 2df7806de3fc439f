//! Groups files by run when a folder or an archive holds several runs, so that one run's logs never explain another's failure.

use std::collections::{BTreeMap, BTreeSet};

use super::results::merge::Report;
use super::{ParsedArtifacts, ParsedFile};

/// What Prow, the suite and deflake write at the top level of a run's folder.
const TOP_FOLDERS: [&str; 4] = ["artifacts", "_artifacts", "clusters", "deflake"];
const TOP_FILES: [&str; 3] = ["build-log.txt", "started.json", "finished.json"];

/// The offset at which each component of the path starts.
fn component_starts(path: &str) -> impl Iterator<Item = usize> {
    std::iter::once(0).chain(path.match_indices('/').map(|(slash, _)| slash + 1))
}

/// The path up to and including its last slash.
fn folder_of(path: &str) -> &str {
    path.rfind('/').map_or("", |slash| &path[..=slash])
}

/// The folder of the file's run, if the path contains one of `TOP_FOLDERS` or `TOP_FILES`.
fn run_folder_of(path: &str) -> Option<&str> {
    let starts = component_starts(path);
    let is_top = |start: &usize| match path[*start..].split_once('/') {
        Some((folder, _)) => TOP_FOLDERS.contains(&folder),
        None => TOP_FILES.contains(&&path[*start..]),
    };
    // The innermost match wins, because a folder of runs may itself be called `artifacts` or `deflake`. An outer match wins
    // only if it is the direct parent, as in `artifacts/clusters`.
    let tops: Vec<_> = starts.filter(is_top).collect();
    let is_direct_parent = |outer: usize, inner: usize| path[outer..inner].matches('/').count() == 1;
    let top =
        tops.into_iter().rev().reduce(|inner, outer| if is_direct_parent(outer, inner) { outer } else { inner })?;
    Some(&path[..top])
}

/// Returns the top folder of each run, or nothing if there are fewer than two runs.
fn roots(files: &[ParsedFile]) -> BTreeSet<String> {
    let has_results = |(path, parsed): &&ParsedFile| {
        !parsed.tests.is_empty()
            || parsed.other_reports.iter().any(Report::is_of_a_suite)
            || TOP_FILES.iter().any(|name| path.ends_with(name))
    };
    let candidates: BTreeSet<_> = files.iter().filter_map(|(path, _)| run_folder_of(path)).collect();
    let holds_several_runs =
        |top: &str| candidates.range(top..).skip(1).take(2).filter(|inner| inner.starts_with(top)).count() == 2;
    let tops: BTreeSet<_> = candidates.iter().copied().filter(|top| !holds_several_runs(top)).collect();
    let root = |(path, _): &ParsedFile| enclosing(&tops, path).unwrap_or(folder_of(path)).to_owned();
    let mut roots: BTreeSet<_> = files.iter().filter(has_results).map(root).collect();
    // A report that was saved beside the runs does not make their parent folder a run.
    roots.retain(|root| !root.is_empty() || tops.contains(""));
    join_logs_and_artifacts(&mut roots, files);
    if roots.len() > 1 { roots } else { BTreeSet::new() }
}

/// GitHub Actions gives a run's log as one archive, and each of its artifacts as another. A folder with one such log is one run.
fn join_logs_and_artifacts(roots: &mut BTreeSet<String>, files: &[ParsedFile]) {
    let parent_of = |root: &str| folder_of(root.trim_end_matches('/')).to_owned();
    let job_logs = files.iter().map(|(path, _)| path).filter(|path| is_github_job_log(&path[folder_of(path).len()..]));
    // The archive has a file for each job, and may have a folder of steps beside it.
    let folders: BTreeSet<_> = job_logs.map(|path| folder_of(path)).collect();
    let logs: Vec<_> =
        folders.iter().filter(|folder| !folder.is_empty() && !folders.contains(&*parent_of(folder))).collect();
    for log in &logs {
        let run = parent_of(log);
        let is_alone = logs.iter().filter(|other| other.starts_with(&run)).count() == 1;
        let has_artifacts = files.iter().any(|(path, _)| path.starts_with(&run) && !path.starts_with(**log));
        if is_alone && has_artifacts {
            roots.retain(|root| !root.starts_with(&run));
            roots.insert(run);
        }
    }
}

/// Such as `0_e2e (v1.32).txt`.
fn is_github_job_log(file: &str) -> bool {
    file.strip_suffix(".txt")
        .and_then(|stem| stem.split_once('_'))
        .is_some_and(|(number, _)| number.parse::<u16>().is_ok())
}

/// The outermost of these folders that holds the path.
fn enclosing<'a, S: std::borrow::Borrow<str> + Ord>(folders: &BTreeSet<S>, path: &'a str) -> Option<&'a str> {
    let ends = component_starts(path);
    ends.map(|end| &path[..end]).find(|folder| folders.contains(*folder))
}

/// Each run's folder, which is empty if there is only one run, and its evidence.
pub(super) fn split(files: Vec<ParsedFile>) -> Vec<(String, ParsedArtifacts)> {
    let roots = roots(&files);
    let parents: BTreeSet<_> = roots.iter().map(|root| folder_of(root.trim_end_matches('/'))).collect();
    let mut runs: BTreeMap<String, ParsedArtifacts> = BTreeMap::new();
    for (path, parsed) in files {
        // A file or folder beside the runs also counts as a run, so that it is reported even if it cannot be read.
        let sibling = || {
            let parent = parents.iter().rfind(|parent| path.starts_with(**parent))?;
            Some(path[parent.len()..].find('/').map_or(&*path, |slash| &path[..parent.len() + slash]))
        };
        let run = if roots.is_empty() { "" } else { enclosing(&roots, &path).or_else(sibling).unwrap_or(&path) };
        runs.entry(run.trim_end_matches('/').into()).or_default().merge(*parsed);
    }
    // A single file with no evidence, such as a README, is not a run.
    runs.retain(|_, run| {
        roots.is_empty()
            || run.recognised_files > 0
            || run.files > 1
            || !(run.gaps.is_empty() && run.unread_results.is_empty())
    });
    if runs.is_empty() { vec![(String::new(), ParsedArtifacts::default())] } else { runs.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::offline::parse::{Test, TestStatus};

    fn runs_in(paths: &str) -> Vec<String> {
        let file = |path: &str| {
            let test = Test::named("", TestStatus::Passed);
            let tests = path.contains(".xml").then_some(test).into_iter().collect();
            let parsed = ParsedArtifacts {
                tests,
                recognised_files: usize::from(path != "README"),
                ..ParsedArtifacts::default()
            };
            (path.to_owned(), Box::new(parsed))
        };
        split(paths.split(' ').map(file).collect()).into_iter().map(|(run, _)| run).collect()
    }

    #[test]
    fn runs_are_told_apart_at_any_depth_and_one_run_stays_whole() {
        for (paths, expected) in [
            ("a.log", &[""][..]),
            ("top/build-log.txt top/artifacts/junit.xml top/artifacts/clusters/c/a.log", &[""]),
            ("clusters/c/a.log junit.xml kubetest/junit.xml", &[""]),
            ("results/junit.xml logs/clusters/c/a.log", &[""]),
            ("logs.zip/0_e2e.txt logs.zip/a.xml a.zip/junit.xml b.zip/junit.xml", &[""]),
            ("1/l.zip/0_e2e.txt 1/a.zip/junit.xml 2/a/junit.xml 2/l/0_e2e.txt 2/l/e2e/1_Run.txt", &["1", "2"]),
            ("logs/job/1/artifacts/junit.xml logs/job/2/build-log.txt", &["logs/job/1", "logs/job/2"]),
            ("README a/results.xml b.tgz/junit.xml c/e2e.log", &["a", "b.tgz", "c"]),
            (
                "artifacts/1/clusters/a.log artifacts/1/a.xml artifacts/2/clusters/a.log artifacts/2/a.xml",
                &["artifacts/1", "artifacts/2"],
            ),
        ] {
            assert_eq!(runs_in(paths), expected, "{paths}");
        }
    }
}
