//! Reads the files in which Prow describes a run: `started.json`, `finished.json` and `prowjob.json`.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use super::parsed::{ParsedArtifacts, Source};
use crate::facts::Json;
use crate::util::text::pattern;

// Both become part of a URL.
static COMMIT: LazyLock<Regex> = LazyLock::new(|| pattern("^[0-9a-f]{7,64}$"));
static REPOSITORY: LazyLock<Regex> = LazyLock::new(|| pattern("^[A-Za-z0-9-]{1,100}/[A-Za-z0-9._-]{1,100}$"));

pub(super) fn is_job_file(source: &Source) -> bool {
    ["started.json", "finished.json", "prowjob.json"].contains(&source.file_name())
}

pub(super) fn read(source: &Source, text: &str, parsed: &mut ParsedArtifacts) {
    parsed.expects_results = true;
    let record = match serde_json::from_str::<Value>(text) {
        Ok(record) => record,
        Err(error) => {
            return parsed.note_unread_results(source, error.line().max(1), "Prow's record is cut off or is not JSON");
        }
    };
    parsed.recognised_files = 1;
    match source.file_name() {
        "started.json" => {
            parsed.job.started = record["timestamp"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
            // The commit of a pull request's run is a merge that exists only in that job.
            if record.text("pull").is_empty() {
                parsed.job.commit = Some(record.text("repo-commit")).filter(|id| COMMIT.is_match(id)).map(String::from);
            }
            // With several repositories, only prowjob.json says which of them the commit is from.
            let repositories = record["repos"].as_object().filter(|repositories| repositories.len() == 1);
            parsed.job.repository = repositories.and_then(|only| repository(only.keys().next()?));
        }
        "finished.json" => {
            let succeeded = record["result"].as_str().map(|result| result == "SUCCESS");
            parsed.job.passed = record["passed"].as_bool().or(succeeded);
            if parsed.job.passed == Some(false) {
                parsed.note_run_failure(source.at(1), "Prow records the job as failed");
            }
        }
        _ => {
            let spec = &record["spec"];
            parsed.job.name = spec["job"].as_str().map(String::from);
            let main = spec.get("refs").unwrap_or(&spec["extra_refs"][0]);
            parsed.job.repository = repository(&format!("{}/{}", main.text("org"), main.text("repo")));
        }
    }
}

fn repository(name: &str) -> Option<String> {
    REPOSITORY.is_match(name).then(|| name.into())
}
