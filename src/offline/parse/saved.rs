//! The diagnoses that deflake itself saved or logged during a run.

use serde::Deserialize;
use serde_json::Value;

use super::Evidence;
use crate::api::FlakeDiagnosis;

/// Whether the line was one on which the controller logged a diagnosis.
pub(super) fn read_line(line: &str, evidence: &mut Evidence) -> bool {
    let entry = line.find('{').and_then(|start| serde_json::from_str::<Value>(&line[start..]).ok());
    match entry {
        Some(entry) => read_object(&entry["diagnosis"], evidence).is_ok(),
        // A cut-off line still quotes errors, which are not this log's own.
        None => line.contains("deflake.dev/"),
    }
}

/// The controller logs a diagnosis again at each change, so a later one replaces the one before.
pub(super) fn read_object(object: &Value, evidence: &mut Evidence) -> serde_json::Result<()> {
    let diagnosis = FlakeDiagnosis::deserialize(object)?;
    evidence.saved.retain(|known| known.name() != diagnosis.name());
    evidence.saved.push(diagnosis);
    Ok(())
}
