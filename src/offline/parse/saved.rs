//! Reads the diagnoses that deflake itself saved or logged during a run.

use std::io::{BufReader, Read};

use serde::Deserialize;
use serde_json::Value;

use super::parsed::{ParsedArtifacts, Source};
use crate::api::{Coverage, FlakeDiagnosis};
use crate::util::text::count;

/// Returns whether the line is a diagnosis that the controller logged. Such a line must not be scanned for log patterns.
pub(super) fn read_line(line: &str, parsed: &mut ParsedArtifacts) -> bool {
    let entry = line.find('{').and_then(|start| serde_json::from_str::<Value>(&line[start..]).ok());
    match entry {
        Some(entry) => read_object(&entry["diagnosis"], parsed).is_ok(),
        // A diagnosis that was cut off still quotes errors from other logs.
        None => line.contains("deflake.dev/"),
    }
}

/// The controller logs a diagnosis again at each change, so the latest version replaces earlier versions.
pub(super) fn read_object(object: &Value, parsed: &mut ParsedArtifacts) -> serde_json::Result<()> {
    let diagnosis = FlakeDiagnosis::deserialize(object)?;
    parsed.saved.retain(|known| known.name() != diagnosis.name());
    parsed.saved.push(diagnosis);
    Ok(())
}

/// The report is made from the other files, so nothing is lost if it cannot be read.
pub(super) fn read_final_report(source: &Source, reader: impl Read) -> ParsedArtifacts {
    #[derive(Deserialize)]
    struct Report {
        coverage: Coverage,
    }
    let artifacts =
        serde_json::from_reader(BufReader::new(reader)).ok().and_then(|report: Report| report.coverage.artifacts);
    let mut parsed = ParsedArtifacts::default();
    if let Some(failed @ 1..) = artifacts.map(|artifacts| artifacts.tests_failed) {
        parsed.note_run_failure(
            source.at(1),
            format!("The final report of `deflake run` has {}", count(failed, "failed test")),
        );
    }
    parsed
}
