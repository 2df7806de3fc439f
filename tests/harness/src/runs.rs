//! Runs in the layout of Cluster API's suite, and the binary that reads them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use jiff::Timestamp;
use quick_xml::escape::escape;
use serde_json::Value;

/// Cargo runs a test in the root of the checkout.
pub const EXAMPLE: &str = "examples/run";

pub fn deflake(args: &[&str]) -> Command {
    let mut command = Command::new(&*crate::DEFLAKE);
    command.args(args).env_clear().env("HOME", "/nonexistent");
    command
}

pub fn piped(args: &[&str], input: &[u8]) -> Output {
    let mut child = deflake(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may refuse the input before it has read it all.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json(output: Output) -> Value {
    serde_json::from_str(&stdout(output)).unwrap()
}

#[track_caller]
pub fn diagnose(path: impl AsRef<Path>) -> Value {
    json(deflake(&["diagnose", "-o", "json"]).arg(path.as_ref()).output().unwrap())
}

pub fn texts(values: &Value) -> Vec<&str> {
    values.as_array().into_iter().flatten().map(|value| value.as_str().unwrap()).collect()
}

pub fn causes(report: &Value) -> Vec<&str> {
    report["items"].as_array().unwrap().iter().map(|item| item["spec"]["cause"].as_str().unwrap()).collect()
}

/// A later release may add fields to what it opens, but may not lose or change any.
pub fn assert_keeps_every_field(opened: &Value, saved: &Value) {
    match (opened, saved) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_keeps_every_field(&opened[name], field);
            }
        }
        (Value::Array(opened), Value::Array(saved)) if opened.len() == saved.len() => {
            opened.iter().zip(saved).for_each(|(opened, saved)| assert_keeps_every_field(opened, saved));
        }
        _ => assert_eq!(opened, saved),
    }
}

/// What a replay must give as it was live: each diagnosis's name, cause, cluster, subject, summary, chain and number of occurrences.
pub fn replayable_parts(report: &Value) -> Vec<Value> {
    let mut parts = Vec::new();
    for item in report["items"].as_array().unwrap() {
        let status = &item["status"];
        parts.push(serde_json::json!([
            item["metadata"]["name"],
            item["spec"],
            status["summary"],
            status["chain"],
            status["count"]
        ]));
    }
    parts.sort_by_key(|part| part[0].to_string());
    parts
}

/// Every file under a folder, with its path from there.
pub fn files(folder: impl AsRef<Path>) -> Vec<(String, Vec<u8>)> {
    let entries = walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let named =
        |path: PathBuf| (path.strip_prefix(&folder).unwrap().display().to_string(), std::fs::read(path).unwrap());
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| named(entry.into_path())).collect()
}

pub fn unpack(archive: impl AsRef<Path>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("tar").arg("-xJf").arg(archive.as_ref()).arg("-C").arg(folder.path()).status().unwrap().success()
    );
    folder
}

pub fn put(folder: &Path, path: &str, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    std::fs::write(folder.join(path), content).unwrap();
}

/// A spec as Ginkgo reports it. Times are as `03/04/26 05:00:00`.
#[derive(Clone, Default)]
pub struct Spec {
    pub name: String,
    pub cluster: String,
    pub namespace: String,
    pub start: String,
    /// When its last step began, when it failed, and in which words.
    pub failure: Option<(String, String, String)>,
}

pub fn junit(specs: &[Spec]) -> String {
    let mut xml = String::from("<testsuites>\n<testsuite name=\"capi-e2e\">\n");
    for Spec { name, cluster, namespace, start, failure } in specs {
        let mut timeline =
            format!("> Enter [It] {name} @ {start}\nSTEP: Creating cluster {namespace}/{cluster} @ {start}\n");
        let _ = writeln!(xml, "<testcase name=\"{}\">", escape(name));
        if let Some((step, time, words)) = failure {
            let failure = format!("[FAILED] {words}\nIn [It] at: spec.go:1 @ {time}\n");
            let _ = write!(timeline, "STEP: The last step @ {step}\n{failure}");
            let _ = writeln!(xml, "<failure>{}</failure>", escape(failure));
        }
        let _ = writeln!(xml, "<system-err>{}</system-err>\n</testcase>", escape(timeline));
    }
    xml + "</testsuite>\n</testsuites>\n"
}

/// One JSON value on each line, which keeps a diff of scores short.
pub fn to_lines<T: serde::Serialize>(rows: &[T]) -> String {
    rows.iter().map(|row| serde_json::to_string(row).unwrap() + "\n").collect()
}

pub fn from_lines<T: serde::de::DeserializeOwned>(path: impl AsRef<Path>) -> Vec<T> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The items of a JSON array, which may be absent.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What `deflake diagnose` says of the artifacts that a suite would have left without `deflake run`.
pub fn diagnose_without_own_folder(artifacts: &Path) -> Value {
    let (own, aside) = (artifacts.join("deflake"), artifacts.with_file_name("deflake-aside"));
    std::fs::rename(&own, &aside).unwrap();
    let report = diagnose(artifacts);
    std::fs::rename(&aside, &own).unwrap();
    report
}

/// The diagnoses that began or returned while a spec ran: in its namespace or, with none given, anywhere.
pub fn diagnoses_of_a_spec<'a>(report: &'a Value, namespace: Option<&str>, during: [Timestamp; 2]) -> Vec<&'a Value> {
    let during = during[0].as_second()..=during[1].as_second();
    let is_tied = |diagnosis: &&Value| {
        let is_in =
            |namespace| ["cluster", "subject"].iter().any(|field| diagnosis["spec"][field]["namespace"] == namespace);
        let seen = |field: &str| {
            crate::text(&diagnosis["status"][field])
                .parse()
                .is_ok_and(|time: Timestamp| during.contains(&time.as_second()))
        };
        // One diagnosis is updated when its fault returns, so a later spec shows only in lastSeen.
        let has_returned = diagnosis["status"]["count"] != 1 && seen("lastSeen");
        (seen("firstSeen") || has_returned) && namespace.is_none_or(is_in)
    };
    list(&report["items"]).iter().filter(is_tied).collect()
}
