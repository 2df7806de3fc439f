//! Where Prow puts things in a bucket (`pkg/pod-utils/gcs/target.go`), after an optional prefix:
//!
//! ```text
//! logs/JOB/BUILD/
//! pr-logs/pull/[ORG_REPO/]PR/JOB/BUILD/
//! pr-logs/pull/batch/JOB/BUILD/
//! pr-logs/directory/JOB/BUILD.txt      holds the gs:// address of the run
//! ```

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place {
    Job,
    /// The run's path, which for a folder inside the run is shorter than the path that was given.
    Run(String),
    File,
}

/// What a path names. A trailing slash marks a folder. None for the folders that hold many jobs.
pub(super) fn place(path: &str) -> Option<Place> {
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let file = looks_like_file(names.last()?) && !path.ends_with('/');
    // A run's artifacts have folders called `logs` too.
    let artifacts = (1..names.len()).find(|&index| names[index] == "artifacts").unwrap_or(names.len());
    let Some(root) = names[..artifacts].iter().position(|name| matches!(*name, "logs" | "pr-logs")) else {
        // Not Prow's layout, so a run that someone copied.
        return Some(if file { Place::File } else { Place::Run(names[..artifacts].join("/")) });
    };
    let depth = match names[root..] {
        ["logs", _, ..] => 2,
        ["pr-logs", "directory", _, ..] => 3,
        ["pr-logs", "pull", pull, _, ..] if pull == "batch" || number(pull).is_some() => 4,
        ["pr-logs", "pull", _, pull, _, ..] if number(pull).is_some() => 5,
        _ => return file.then_some(Place::File),
    };
    let (job, rest) = names.split_at(root + depth);
    let job = job.join("/");
    Some(match rest {
        [] => Place::Job,
        [name] if is_directory(&job) && pointer(name).is_some() => Place::Run(format!("{job}/{}", pointer(name)?)),
        _ if file => Place::File,
        [build, ..] => Place::Run(format!("{job}/{build}")),
    })
}

/// Whether a job's folder holds pointers to runs, and not the runs.
pub(super) fn is_directory(job: &str) -> bool {
    job.rsplit('/').skip(1).take(2).eq(["directory", "pr-logs"])
}

/// The build that a file such as `123.txt` points to.
pub(super) fn pointer(name: &str) -> Option<u64> {
    number(name.strip_suffix(".txt")?)
}

pub(super) fn number(name: &str) -> Option<u64> {
    name.parse().ok().filter(|_| !name.starts_with('+'))
}

/// Folders have dots too, as in `v1.8.12` and `ip-10-0-0-1.ec2.internal`.
fn looks_like_file(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| {
        (2..=5).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphabetic())
    })
}
