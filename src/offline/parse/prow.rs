//! Reads the files in which Prow describes a run: `started.json`, `finished.json` and `prowjob.json`.

use jiff::Timestamp;
use serde_json::Value;

use super::evidence::{Evidence, Source};
use crate::facts::Json;

pub(super) fn is_job_file(source: &Source) -> bool {
    ["started.json", "finished.json", "prowjob.json"].contains(&source.file_name())
}

/// Returns false if the text is not JSON.
pub(super) fn read(source: &Source, text: &str, evidence: &mut Evidence) -> bool {
    let Ok(record) = serde_json::from_str::<Value>(text) else { return false };
    evidence.recognised = 1;
    match source.file_name() {
        "started.json" => {
            evidence.job.started = record["timestamp"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
        }
        "finished.json" => {
            let succeeded = record["result"].as_str().map(|result| result == "SUCCESS");
            evidence.job.passed = record["passed"].as_bool().or(succeeded);
            if evidence.job.passed == Some(false) {
                evidence.note_run_failure(source.at(1), "Prow records the job as failed");
            }
        }
        _ => evidence.job.name = record.at("spec.job").as_str().map(String::from),
    }
    true
}
