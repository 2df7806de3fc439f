//! Reads the files in which Prow describes a run: `started.json`, `finished.json` and `prowjob.json`.

use jiff::Timestamp;
use serde_json::Value;

use super::parsed::{ParsedArtifacts, Source};
use crate::facts::Json;

pub(super) fn is_job_file(source: &Source) -> bool {
    ["started.json", "finished.json", "prowjob.json"].contains(&source.file_name())
}

/// Returns false if the text is not JSON.
pub(super) fn read(source: &Source, text: &str, parsed: &mut ParsedArtifacts) -> bool {
    let Ok(record) = serde_json::from_str::<Value>(text) else { return false };
    parsed.recognised_files = 1;
    match source.file_name() {
        "started.json" => {
            parsed.job.started = record["timestamp"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
        }
        "finished.json" => {
            let succeeded = record["result"].as_str().map(|result| result == "SUCCESS");
            parsed.job.passed = record["passed"].as_bool().or(succeeded);
            if parsed.job.passed == Some(false) {
                parsed.note_run_failure(source.at(1), "Prow records the job as failed");
            }
        }
        _ => parsed.job.name = record.at("spec.job").as_str().map(String::from),
    }
    true
}
