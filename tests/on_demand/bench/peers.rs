//! How much there is to read before the true reason, beside two other ways of finding it, on the recorded faults.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::faults::{Fault, read_table};
use harness::runs::{files, put};
use harness::spec_text::by_kind;
use harness::*;

const GREEN: &str = "green-five-specs";
const TOOLS: [&str; 3] = ["deflake diagnose --baseline", "logreduce diff", "grep -i error"];

/// The suite's artifacts, without deflake's own folder.
pub fn unpack(archive: &Path, parent: &Path) -> PathBuf {
    let folder = parent.join(archive.file_name().unwrap());
    std::fs::create_dir(&folder).unwrap();
    Command::new("tar").arg("-xJf").arg(archive).args(["--exclude", "deflake", "-C"]).arg(&folder).succeed();
    folder
}

/// logreduce compares a file with those of the same name, and skips it if there are none. So each kind of log gets a fixed name.
fn write_by_kind(texts: &BTreeMap<String, String>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (kind, text) in texts {
        put(folder.path(), &format!("{kind}.log"), text);
    }
    folder
}

fn output_of(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.output().unwrap().stdout).into_owned()
}

/// The lines that logreduce finds unusual, without context, the most unusual first.
fn logreduce(model: &Path, spec: &Path) -> Vec<String> {
    let mut command = Command::new("logreduce");
    let output =
        output_of(command.args(["dir-run", "--context-length", "0", "--merge-distance", "0"]).arg(model).arg(spec));
    let mut lines: Vec<_> = output.lines().filter(|line| line.get(5..8) == Some(" | ")).map(String::from).collect();
    lines.sort_by(|a, b| b[..5].cmp(&a[..5]));
    lines
}

/// The first paragraph is the verdict, which names every failed test.
fn diagnosis_of(fault: &Fault, text_report: &str) -> Vec<String> {
    let diagnosis = text_report
        .split("\n\n")
        .skip(1)
        .find(|diagnosis| diagnosis.contains(&format!("With fault {} in ", fault.name)));
    diagnosis.unwrap().lines().map(String::from).collect()
}

#[test]
fn lines_to_read_beside_logreduce_and_grep() {
    let work = tempfile::tempdir().unwrap();
    let green = unpack(&repository(&format!("tests/runs/{GREEN}.tar.xz")), work.path()).join("artifacts");
    let model = work.path().join("model");
    let green_by_kind = write_by_kind(&by_kind(&files(&green), |_, text| text.into()));
    Command::new("logreduce").arg("dir-train").arg(&model).arg(green_by_kind.path()).succeed();

    // For each tool and failure: the rank of the first true line, if there is one, and the number of lines.
    let mut results: [Vec<(Option<usize>, usize)>; 3] = Default::default();
    for (name, _) in files(repository("tests/runs")).iter().filter(|(name, _)| name.contains("faults-")) {
        let run = unpack(&repository(&format!("tests/runs/{name}")), work.path());
        let artifacts = files(run.join("artifacts"));
        let report =
            Command::new(&*DEFLAKE).args(["diagnose", "--baseline"]).args([&green, &run.join("artifacts")]).succeed();
        for fault in read_table("faults.yaml") {
            let Some(injection) = fault.injection_if_any(&run).filter(|it| fault.took_effect(&artifacts, it)) else {
                continue;
            };
            let spec = write_by_kind(&fault.text_of_its_spec(&artifacts, &injection));
            let grep = output_of(Command::new("sh").args(["-c", "grep -ai error *"]).current_dir(&spec));
            let outputs = [
                diagnosis_of(&fault, &report),
                logreduce(&model, spec.path()),
                grep.lines().map(String::from).collect(),
            ];
            let scores = outputs.map(|lines| {
                (lines.iter().position(|line| fault.is_shown_by(line)).map(|index| index + 1), lines.len())
            });
            println!("{name} {}: {scores:?}", fault.name);
            results.iter_mut().zip(scores).for_each(|(results, score)| results.push(score));
        }
    }
    for (tool, results) in TOOLS.iter().zip(results) {
        let median_and_most = |mut numbers: Vec<usize>| {
            numbers.sort_unstable();
            format!("median {}, at most {}", numbers[numbers.len() / 2], numbers[numbers.len() - 1])
        };
        let ranks: Vec<_> = results.iter().filter_map(|(rank, _)| *rank).collect();
        let found = format!("true line in {} of {}", ranks.len(), results.len());
        let lines = median_and_most(results.iter().map(|(_, lines)| *lines).collect());
        figure(tool, format!("{found}; its rank: {}; lines: {lines}", median_and_most(ranks)));
    }
}
