//! Classifies a path in a bucket as a job, a run or a file. Prow's layout (see its `pkg/pod-utils/gcs/target.go`) is this,
//! after an optional prefix:
//!
//! ```text
//! logs/JOB/BUILD/
//! pr-logs/pull/[ORG_REPO/]PR/JOB/BUILD/
//! pr-logs/pull/batch/JOB/BUILD/
//! pr-logs/directory/JOB/BUILD.txt      a pointer file, which holds the gs:// address of the run
//! ```

#[derive(Debug, PartialEq, Eq)]
pub(super) enum PathKind {
    Job,
    /// Holds the path of the run's top folder, even if the classified path is a folder inside the run.
    Run(String),
    File,
}

/// A trailing slash marks a folder. Returns `None` for the folders above jobs, such as `logs/`.
pub(super) fn classify(path: &str) -> Option<PathKind> {
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let is_file = looks_like_file(names.last()?) && !path.ends_with('/');
    // A run's artifacts have folders called `logs` too.
    let artifacts_index = (1..names.len()).find(|&index| names[index] == "artifacts").unwrap_or(names.len());
    let Some(root) = names[..artifacts_index].iter().position(|name| matches!(*name, "logs" | "pr-logs")) else {
        // A path outside Prow's layout is taken to be a run that someone copied.
        return Some(if is_file { PathKind::File } else { PathKind::Run(names[..artifacts_index].join("/")) });
    };
    let job_depth = match names[root..] {
        ["logs", _, ..] => 2,
        ["pr-logs", "directory", _, ..] => 3,
        ["pr-logs", "pull", pull, _, ..] if pull == "batch" || parse_number(pull).is_some() => 4,
        ["pr-logs", "pull", _, pull, _, ..] if parse_number(pull).is_some() => 5,
        _ => return is_file.then_some(PathKind::File),
    };
    let (job, rest) = names.split_at(root + job_depth);
    let job = job.join("/");
    Some(match rest {
        [] => PathKind::Job,
        [name] if is_pointer_directory(&job) && pointer_build_id(name).is_some() => {
            PathKind::Run(format!("{job}/{}", pointer_build_id(name)?))
        }
        _ if is_file => PathKind::File,
        [build, ..] => PathKind::Run(format!("{job}/{build}")),
    })
}

/// Whether a job's folder holds pointer files instead of the runs themselves.
pub(super) fn is_pointer_directory(job: &str) -> bool {
    job.rsplit('/').skip(1).take(2).eq(["directory", "pr-logs"])
}

/// Reads the build ID from the name of a pointer file, such as `123.txt`.
pub(super) fn pointer_build_id(name: &str) -> Option<u64> {
    parse_number(name.strip_suffix(".txt")?)
}

pub(super) fn parse_number(name: &str) -> Option<u64> {
    // `str::parse` accepts a leading plus sign, which no build ID or pull request number has.
    if name.starts_with('+') { None } else { name.parse().ok() }
}

/// A dot alone does not mark a file, because folder names have dots too, as in `v1.8.12` and `ip-10-0-0-1.ec2.internal`.
fn looks_like_file(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| {
        (2..=5).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphabetic())
    })
}
