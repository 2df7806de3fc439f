//! The format of `deflake/timeline.jsonl`: a header line, and then one line for each step that the engine took.
//!
//! Users keep these files, so the serialized names of the steps and of everything in an `Observation` must stay readable. An
//! observation holds only the fields that rules read, with their text already redacted, and nothing of a Secret but its name.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::EngineOptions;
use super::policy::DEFAULT_STALL_AFTER;
use crate::facts::{ClusterId, ClusterUpdate, NamespacedName, Observation, Update, WatchEvent};

/// The version of the format. It must be raised for any change that an earlier release could not read. Format 2 adds
/// the followed objects and the host's pressure, and keeps the fields of a condition apart. Format 3 adds perturbations.
pub(crate) const VERSION: u32 = 3;
/// The key by which a file is recognised as a recording.
pub(crate) const VERSION_KEY: &str = "deflakeTimeline";
/// Recording stops at this size.
pub(crate) const MAX_BYTES: usize = 128 << 20;
/// The last line of a recording that reached a limit.
pub(crate) const TRUNCATED: &str = "\"truncated\"";

/// The first line.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Header {
    #[serde(rename = "deflakeTimeline")]
    pub version: u32,
    /// The release of deflake that wrote the file.
    #[serde(default)]
    pub release: String,
    #[serde(default)]
    pub causes_off: Vec<String>,
    #[serde(default)]
    pub stall_after: Option<SignedDuration>,
}

impl Header {
    pub fn new(options: &EngineOptions) -> Self {
        Self {
            version: VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            causes_off: options.causes_off.clone(),
            stall_after: Some(options.stall_after),
        }
    }

    /// The options with which the recorded engine ran.
    pub fn into_options(self) -> EngineOptions {
        let stall_after = self.stall_after.unwrap_or(DEFAULT_STALL_AFTER);
        EngineOptions { stall_after, causes_off: self.causes_off, ..EngineOptions::default() }
    }
}

/// One call on the `Engine`. `O` is an `Observation` when reading, and a reference to one when writing.
///
/// Evaluations are recorded too, because a diagnosis keeps the fullest chain of all the moments that were evaluated.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Step<O> {
    Observe(O),
    /// The engine copied into each cluster's facts what its management cluster knows about it.
    Join,
    Evaluate(Timestamp, ClusterId),
    Expire(Timestamp),
}

/// Collects the lines of a recording, for the caller to take and write out.
#[derive(Debug)]
pub(crate) struct Recorder {
    lines: Vec<u8>,
    /// How many more bytes may be recorded. `None` once recording has stopped.
    room: Option<usize>,
    /// A hash of each Cluster API object's last recorded view. Most writes change no field that a view has.
    views: BTreeMap<(ClusterId, String, NamespacedName), u64>,
}

impl Recorder {
    pub fn new(max_bytes: usize) -> Self {
        Self { lines: Vec::new(), room: Some(max_bytes), views: BTreeMap::new() }
    }

    pub(super) fn record(&mut self, step: &Step<&Observation>) {
        let Some(room) = self.room.filter(|_| !self.repeats(step)) else { return };
        let start = self.lines.len();
        let written = serde_json::to_writer(&mut self.lines, step);
        self.lines.push(b'\n');
        self.room = room.checked_sub(self.lines.len() - start);
        if written.is_err() || self.room.is_none() {
            // A later step could be misread without this one, so the recording ends here.
            self.lines.truncate(start);
            self.truncate();
        }
    }

    fn repeats(&mut self, step: &Step<&Observation>) -> bool {
        let Step::Observe(Observation { update, .. }) = step else { return false };
        match update {
            Update::Cluster(id, ClusterUpdate::Capi(crd, event)) => match &**event {
                WatchEvent::Apply(key, view) => {
                    let hash = BuildHasherDefault::<DefaultHasher>::default()
                        .hash_one(serde_json::to_vec(view).unwrap_or_default());
                    return self.views.insert((id.clone(), crd.clone(), key.clone()), hash) == Some(hash)
                        && view.reverted.is_empty();
                }
                WatchEvent::Delete(key) => drop(self.views.remove(&(id.clone(), crd.clone(), key.clone()))),
                // A list has to confirm every object.
                _ => self.views.retain(|(cluster, of_crd, _), _| (cluster, of_crd) != (id, crd)),
            },
            Update::ClusterAdded(id) | Update::ClusterRemoved(id) | Update::Cluster(id, ClusterUpdate::CapiCrds(_)) => {
                self.views.retain(|(cluster, ..), _| cluster != id);
            }
            _ => {}
        }
        false
    }

    /// Ends the recording early, and marks it as incomplete.
    pub fn truncate(&mut self) {
        self.lines.extend(TRUNCATED.bytes().chain([b'\n']));
        self.room = None;
    }

    pub fn is_recording(&self) -> bool {
        self.room.is_some()
    }

    /// The whole lines that have been recorded since the last call.
    pub fn take_lines(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_that_has_not_changed_is_recorded_again_only_after_a_relist_or_a_deletion() {
        let key = || NamespacedName::new("ns", "a");
        let apply = || WatchEvent::Apply(key(), crate::facts::CapiView::default());
        let mut recorder = Recorder::new(MAX_BYTES);
        let is_recorded = |event: WatchEvent<_>| {
            let update = ClusterUpdate::Capi("machines".into(), event.into());
            recorder.record(&Step::Observe(&Observation::of_cluster(
                Timestamp::UNIX_EPOCH,
                &ClusterId::home(),
                update,
            )));
            !recorder.take_lines().is_empty()
        };
        let events = [apply(), apply(), WatchEvent::Relist, apply(), WatchEvent::Delete(key()), apply()];
        assert_eq!(events.map(is_recorded), [true, false, true, true, true, true]);
    }

    #[test]
    fn a_recording_stops_at_its_limit_after_a_whole_line_and_says_so() {
        let mut recorder = Recorder::new(20);
        for _ in 0..10 {
            recorder.record(&Step::Join);
        }
        assert_eq!(String::from_utf8(recorder.take_lines()).unwrap(), "\"join\"\n\"join\"\n\"truncated\"\n");
    }
}
