//! Makes a large run from the recorded ones. Each copy of a cluster belongs to a spec in the results, and the shared logs grow with
//! the copies. Every copy has the times of the original, as if all the specs had run at once.

use std::io::Write;
use std::path::Path;

use regex::bytes::Regex;

use crate::repository;
use crate::runs::{files, put, unpack};

type Files = Vec<(String, Vec<u8>)>;

/// The suite's own artifacts in tests/runs.
pub fn recorded(name: &str) -> Files {
    let mut files = files(unpack(repository(&format!("tests/runs/{name}.tar.xz"))).path().join("artifacts"));
    files.retain(|(path, _)| !path.starts_with("deflake/"));
    files
}

fn append(folder: &Path, path: &str, content: &[u8]) {
    match std::fs::File::options().append(true).open(folder.join(path)) {
        Ok(mut shared) if Path::new(path).extension().is_some_and(|it| it == "log" || it == "txt") => {
            shared.write_all(content).unwrap();
        }
        _ => put(folder, path, content),
    }
}

/// Copies the run under new names until the copies have this many bytes.
pub fn write_copies(folder: &Path, run: &Files, bytes: usize) {
    let generated =
        Regex::new(r"(?-u)\b(quick-start|md-scale|md-remediation|kcp-remediation|self-hosted)-([a-z0-9]{6})\b")
            .unwrap();
    let title = Regex::new(r"\[It\] ").unwrap();
    for copy in 0..bytes.div_ceil(run.iter().map(|(_, content)| content.len()).sum()) {
        let rename = |text: &[u8]| generated.replace_all(text, format!("$1-${{2}}{copy}").as_bytes()).into_owned();
        for (path, content) in run {
            let path = String::from_utf8(rename(path.as_bytes())).unwrap().replace("junit.", &format!("junit.{copy}."));
            append(folder, &path, &title.replace_all(&rename(content), format!("[It] Copy {copy}: ").as_bytes()));
        }
    }
}

/// A red run in which all but three specs are said to have passed, and copies of a green run.
pub fn write_three_failures_among_passes(folder: &Path, bytes: usize) {
    write_copies(folder, &recorded("green-five-specs"), bytes);
    let failure = Regex::new(r#"(?s-u)status="failed"([^>]*>)\s*<failure.*?</failure>"#).unwrap();
    for (path, mut content) in recorded("faults-workload") {
        if path.starts_with("junit") {
            let failures = failure.find_iter(&content).count();
            content = failure.replacen(&content, failures - 3, &b"status=\"passed\"$1"[..]).into_owned();
            let count = Regex::new(&format!(r#"failures="{failures}""#)).unwrap();
            content = count.replace_all(&content, &br#"failures="3""#[..]).into_owned();
        }
        append(folder, &path, &content);
    }
}
