//! Runs in the layout of Cluster API's suite, and the binary that reads them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use quick_xml::escape::escape;
use serde_json::Value;

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/run");

pub fn deflake(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_deflake"));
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
