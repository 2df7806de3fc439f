//! The format of `deflake/timeline.jsonl`: a header line, and then one line for each step that the engine took.
//!
//! Users keep these files, so the serialized names of the steps and of everything in an `Observation` must stay readable. An
//! observation holds only the fields that rules read, with their text already redacted, and nothing of a Secret but its name.

mod changes;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) use self::changes::StepReader;
use self::changes::Written;
use super::EngineOptions;
use super::policy::DEFAULT_STALL_AFTER;
use crate::facts::{ClusterId, ClusterUpdate, Observation, Update, WatchEvent};

/// The version of the format. It must be raised for any change that an earlier release could not read. Format 2 adds
/// the followed objects and the host's pressure, and keeps the fields of a condition apart. Format 3 adds perturbations, and format 4
/// writes only what has changed in a view.
pub(crate) const VERSION: u32 = 4;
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
    written: Written,
}

impl Recorder {
    pub fn new(max_bytes: usize) -> Self {
        Self { lines: Vec::new(), room: Some(max_bytes), written: Written::default() }
    }

    pub(super) fn record(&mut self, step: &Step<&Observation>) {
        let Some(room) = self.room else { return };
        let Ok(mut line) = serde_json::to_value(step) else { return self.truncate() };
        let has_changed = self.written.shorten(&mut line);
        if let Step::Observe(Observation { update, .. }) = step {
            match update {
                Update::ClusterAdded(id)
                | Update::ClusterRemoved(id)
                | Update::Cluster(id, ClusterUpdate::CapiCrds(_)) => {
                    self.written.forget_cluster(id);
                }
                // Most writes to a Cluster API object change no field that its view has.
                Update::Cluster(_, ClusterUpdate::Capi(_, event))
                    if !has_changed && matches!(&**event, WatchEvent::Apply(_, view) if view.reverted.is_empty()) =>
                {
                    return;
                }
                _ => {}
            }
        }
        let line = format!("{line}\n");
        self.room = room.checked_sub(line.len());
        match self.room {
            Some(_) => self.lines.extend(line.bytes()),
            // A later step could be misread without this one, so the recording ends here.
            None => self.truncate(),
        }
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
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::facts::NamespacedName;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn views_that_are_written_as_changes_are_read_back_whole(events in prop::collection::vec((0..2, 0..2, 0..8), 0..40)) {
            let (mut recorder, mut reader) = (Recorder::new(MAX_BYTES), StepReader::default());
            for (cluster, name, event) in events {
                let key = json!({"namespace": "ns", "name": format!("object-{name}")});
                let event = match event {
                    0 => json!("relist"),
                    1 => json!({"delete": key}),
                    2 => json!({"apply": [key, {}]}),
                    number => json!({"apply": [key, {"uid": "u", "finalizers": [format!("f{}", number % 3)]}]}),
                };
                let update = json!({"cluster": [format!("cluster-{cluster}"), {"objects": ["widgets", event]}]});
                let observation = serde_json::from_value(json!({"time": Timestamp::UNIX_EPOCH, "update": update})).unwrap();
                let step = Step::Observe(&observation);
                recorder.record(&step);
                prop_assert_eq!(json!(reader.read(&recorder.take_lines()).unwrap()), json!(step));
            }
        }
    }

    #[test]
    fn a_change_has_only_its_own_fields_and_is_not_read_without_the_view_that_it_changes() {
        let mut recorder = Recorder::new(MAX_BYTES);
        let [first, second] = ["node-a", "node-b"].map(|node| {
            let pod = json!({"uid": "the-same", "node": node});
            let update = json!({"cluster": ["kind", {"pods": {"apply": [{"namespace": "ns", "name": "a"}, pod]}}]});
            let observation = serde_json::from_value(json!({"time": Timestamp::UNIX_EPOCH, "update": update})).unwrap();
            recorder.record(&Step::Observe(&observation));
            String::from_utf8(recorder.take_lines()).unwrap()
        });
        assert!(first.contains("the-same") && second.contains(r#"{"node":"node-b"},[]]"#), "{second}");
        assert!(StepReader::default().read(second.as_bytes()).is_err());
    }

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
