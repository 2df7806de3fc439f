//! Replays `deflake/timeline.jsonl` through the engine, with the rules that are in force now.
//!
//! That file is a recording, which `deflake run` writes while it watches a test run. Its first line is a header, and the later
//! lines are the steps that the engine took, such as receiving an observation.

use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;

use super::bytes::decode::in_blocks;
use super::parsed::{ParsedArtifacts, Source};
use crate::facts::{ClusterUpdate, Observation, Update};
use crate::report::chart::ObjectLanes;
use crate::rules::recording::{Header, Step, StepReader, TRUNCATED, VERSION, VERSION_KEY};
use crate::rules::{DiagnosisTracker, Engine, EvidenceSource, RuleSet};
use crate::util::text::count;

/// The observations that an investigation reads. Which moments matter is known only once the test results have been read.
#[derive(Debug, Default)]
pub(crate) struct Recording {
    pub start: Timestamp,
    pub end: Timestamp,
    /// As they were written, which takes less memory than their values.
    lines: Vec<u8>,
}

impl Recording {
    fn add(&mut self, observation: &Observation, line: &[u8]) {
        if self.lines.is_empty() {
            self.start = observation.time;
        }
        if !matches!(
            observation.update,
            Update::Cluster(_, ClusterUpdate::Runtime(..) | ClusterUpdate::WebhookProbed(..))
        ) {
            self.lines.extend(line.iter().chain(b"\n"));
        }
    }

    pub fn observations(&self) -> impl Iterator<Item = Observation> {
        let mut steps = StepReader::default();
        self.lines.split(|byte| *byte == b'\n').filter_map(move |line| match steps.read(line) {
            Ok(Step::Observe(observation)) => Some(observation),
            _ => None,
        })
    }
}

/// `head` is the start of a file.
pub(super) fn looks_like_recording(head: &str) -> bool {
    let first_line = head.lines().next().unwrap_or_default();
    first_line.starts_with('{') && first_line.contains(&format!("\"{VERSION_KEY}\""))
}

/// Adds the diagnoses that the recorded run gives. Lines that cannot be read become a gap, and the rest are still replayed.
pub(super) fn replay(
    source: &Source,
    reader: impl Read,
    rules: &Arc<RuleSet>,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let mut replay = Replay {
        rules,
        engine: None,
        steps: StepReader::default(),
        lanes: ObjectLanes::default(),
        recording: Recording::default(),
        refusal: None,
        lines: 0,
        unreadable: Vec::new(),
        is_truncated: false,
    };
    let outcome = in_blocks(reader, |block| {
        for line in block.split_inclusive(|byte| *byte == b'\n') {
            replay.read_line(line.trim_ascii());
        }
    });
    parsed.gaps.extend(replay.gaps().into_iter().map(|gap| format!("{}: {gap}", source.path)));
    if let Some(engine) = replay.engine {
        parsed.recognised_files = 1;
        parsed.recorded_lanes = replay.lanes.into_lanes();
        parsed.recordings.push(replay.recording);
        parsed.perturbations.clone_from(&engine.world().perturbations);
        for diagnosis in engine.tracker.published() {
            let mut diagnosis = diagnosis.clone();
            diagnosis.finding.source = EvidenceSource::Watched;
            parsed.replayed.push(diagnosis);
        }
    }
    outcome.map(drop)
}

struct Replay<'a> {
    rules: &'a Arc<RuleSet>,
    /// Started by the header line.
    engine: Option<Engine>,
    steps: StepReader,
    lanes: ObjectLanes,
    recording: Recording,
    /// Why the header was not accepted.
    refusal: Option<String>,
    lines: usize,
    /// The numbers of the lines that are not a known step.
    unreadable: Vec<usize>,
    is_truncated: bool,
}

impl Replay<'_> {
    fn read_line(&mut self, line: &[u8]) {
        self.lines += 1;
        if self.lines == 1 {
            return self.read_header(line);
        }
        let Some(engine) = &mut self.engine else { return };
        match self.steps.read(line) {
            Ok(step) => {
                if let Step::Observe(observation) = &step {
                    self.lanes.observe(observation);
                    self.recording.add(observation, line);
                }
                if let Step::Observe(Observation { time, .. }) | Step::Evaluate(time, _) | Step::Expire(time) = &step {
                    self.recording.end = *time;
                }
                engine.replay(step);
            }
            Err(_) if line.is_empty() => {}
            Err(_) if line == TRUNCATED.as_bytes() => self.is_truncated = true,
            Err(_) => self.unreadable.push(self.lines),
        }
    }

    fn read_header(&mut self, line: &[u8]) {
        match serde_json::from_slice::<Header>(line) {
            Ok(header) if header.version <= VERSION => {
                let options = header.into_options();
                self.engine = Some(Engine::new(self.rules.clone(), options, DiagnosisTracker::default()));
            }
            Ok(Header { version, .. }) => {
                self.refusal = Some(format!(
                    "a recording in format {version}, and this deflake reads up to {VERSION}. Upgrade deflake."
                ));
            }
            Err(_) => self.refusal = Some("the recording's first line is damaged".into()),
        }
    }

    fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::from_iter(self.refusal.clone());
        match self.unreadable[..] {
            [] => {}
            [only] if only == self.lines => {
                gaps.push("the recording is cut off in its last line, as it is when deflake is killed".into());
            }
            [first, ..] => gaps.push(format!(
                "skipped {} of the recording, from line {first}, as unreadable",
                count(self.unreadable.len(), "line")
            )),
        }
        if self.is_truncated {
            gaps.push("recording stopped before the run ended, at its size limit or on a stalled disk".into());
        }
        gaps
    }
}
