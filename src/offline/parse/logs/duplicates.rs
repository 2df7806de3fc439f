//! Merges the match spans of a log that a run has several copies of. A node's journal repeats the logs of its kubelet and
//! containerd, and a Pod's log is exported under more than one path.

use std::collections::HashMap;

use crate::offline::parse::parsed::{MatchKind, MatchSpan, ParsedArtifacts};

/// What the copies of one log entry have in common.
#[derive(Eq, Hash, PartialEq)]
struct EntryKey {
    cluster: Option<String>,
    pod_or_node: String,
    pattern_id: usize,
    /// One export of a journal has whole seconds, and another has microseconds.
    second: i64,
    text: String,
}

fn entry_key(span: &MatchSpan) -> Option<EntryKey> {
    let MatchKind::LogPattern(pattern_match, text) = &span.kind else { return None };
    // A match in an object's status does not come from a log.
    if span.mentions.object.is_some() {
        return None;
    }
    let path = &span.source.parsed_path;
    Some(EntryKey {
        cluster: path.cluster.clone(),
        pod_or_node: path.pod.as_ref().map(ToString::to_string).or_else(|| path.node.clone())?,
        pattern_id: pattern_match.pattern_id,
        second: span.first?.as_second(),
        text: text.clone(),
    })
}

pub(crate) fn merge(parsed: &mut ParsedArtifacts) {
    let mut kept: Vec<MatchSpan> = Vec::new();
    let mut indexes: HashMap<EntryKey, usize> = HashMap::new();
    for span in std::mem::take(&mut parsed.match_spans) {
        if let Some(key) = entry_key(&span) {
            if let Some(&index) = indexes.get(&key) {
                let first_copy = &mut kept[index];
                first_copy.last = first_copy.last.max(span.last);
                first_copy.count = first_copy.count.max(span.count);
                first_copy.ongoing |= span.ongoing;
                continue;
            }
            indexes.insert(key, kept.len());
        }
        kept.push(span);
    }
    parsed.match_spans = kept;
}
