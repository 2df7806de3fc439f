//! Scans a log as it streams by, and keeps only its episodes and deeds.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::clock::after;
use super::decode::{MAX_LINE, in_blocks};
use super::evidence::{Evidence, LogEvent, LogTimeRange, MatchKind, MatchSpan, Mentions, Source};
use super::line::Line;
use super::stall::Stall;
use super::time_zone::is_the_suites;
use super::{ArtifactPath, FileKind, LogEventKind};
use crate::facts::NodeLogEvent;
use crate::rules::{PatternMatch, RuleSet, is_ginkgos_failure};
use crate::util::text::{count, excerpt, sanitize};

const MAX_EPISODES_OF_A_SIGN: usize = 500;
const MAX_LOG_EVENTS: usize = 20_000;
/// A silence that ends an episode. Retries back off, so it grows with the episode.
const SILENCE: SignedDuration = SignedDuration::from_secs(60);
/// How many lines at a log's end count as its last words, and how many at its start show its format.
const LAST_WORDS: usize = 5;
const SAMPLE: usize = 40;
/// A line that a terminal or a person has wrapped is no longer than this.
const WRAPPED: usize = 160;
/// In lines. CAPD logs the whole output of a failed kubeadm in one entry.
const LONGEST_ENTRY: usize = 1000;

pub(super) fn read(
    source: &Arc<Source>,
    first_line: usize,
    reader: impl Read,
    rules: &RuleSet,
    evidence: &mut Evidence,
) -> io::Result<()> {
    let mut log = Log { source: source.clone(), next_line: first_line, ..Log::default() };
    let outcome = in_blocks(reader, |block| log.read_block(block, rules));
    if let Ok(long_lines @ 1..) = outcome {
        let lines = count(long_lines, "line");
        evidence.gaps.push(format!("{}: read only the first {} MiB of {lines}", source.path, MAX_LINE >> 20));
    }
    log.finish(evidence);
    outcome.map(drop)
}

#[derive(Default)]
struct Log {
    source: Arc<Source>,
    /// The number of the first line of the next block, and of the last line with any text.
    next_line: usize,
    last_line: usize,
    /// Of the first lines with text, how many are entries in a known format and how many are not.
    entries: usize,
    others: usize,
    host: Option<String>,
    first_entry: Option<Timestamp>,
    /// The time of the latest entry.
    clock: Option<Timestamp>,
    /// Each with the line on which it was last said.
    match_spans: Vec<(MatchSpan, usize)>,
    current: HashMap<(usize, Mentions), usize>,
    episodes_of_sign: HashMap<usize, usize>,
    failed_pulls: BTreeSet<LogEventKind>,
    stall: Stall,
    overflowed: bool,
    found: Evidence,
}

fn text_lines<'a>(lines: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = std::borrow::Cow<'a, str>> {
    lines.map(String::from_utf8_lossy)
}

/// The lines before an offset at which one starts, the nearest first.
fn lines_before(block: &[u8], start: usize) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    text_lines(block[..start].rsplit(|byte| *byte == b'\n').skip(1))
}

/// Whether the e2e suite reports a step on this line. Such a line is whole, although it has no time at its start.
fn is_progress(line: &Line<'_>) -> bool {
    line.message.starts_with("STEP: ") || line.message.starts_with("INFO: ")
}

/// The line with the neighbours that it looks wrapped into.
fn statement(block: &[u8], start: usize, line: &Line<'_>) -> String {
    if line.time.is_some() || line.text.len() > WRAPPED || is_progress(line) {
        return line.text.into();
    }
    let part = |raw: std::borrow::Cow<'_, str>| {
        let line = Line::parse(&raw);
        let may_be_wrapped = line.time.is_none() && (1..=WRAPPED).contains(&line.message.len());
        (may_be_wrapped && !is_progress(&line)).then(|| line.message.to_owned())
    };
    let mut parts: Vec<_> = lines_before(block, start).take(2).map_while(part).collect();
    parts.reverse();
    parts.push(line.message.into());
    parts.extend(text_lines(block[start..].split(|byte| *byte == b'\n').skip(1)).take(3).map_while(part));
    parts.join(" ")
}

/// The names in a line or, if it is part of a klog value of several lines, in the rest of its entry.
///
/// klog indents such a value with a tab, and goes on with the entry's other keys on a line that starts with ` >`.
fn entry_about(block: &[u8], start: usize, line: &Line<'_>) -> Mentions {
    let own = line.mentions();
    if own.cluster.is_some() || !line.text.starts_with('\t') {
        return own;
    }
    let is_value = |raw: &&[u8]| raw.starts_with(b"\t");
    let following = block[start..].split(|byte| *byte == b'\n').take(LONGEST_ENTRY);
    let later_keys = following.take_while(|raw| is_value(raw) || raw.starts_with(b" >")).filter(|raw| !is_value(raw));
    let earlier_keys =
        block[..start].rsplit(|byte| *byte == b'\n').skip(1).take(LONGEST_ENTRY).find(|raw| !is_value(raw));
    let mut abouts = text_lines(later_keys.chain(earlier_keys)).map(|raw| Line::parse(&raw).mentions());
    abouts.find(|mentions| mentions.cluster.is_some()).unwrap_or(own)
}

impl Log {
    fn read_block(&mut self, block: &[u8], rules: &RuleSet) {
        let wanted = SAMPLE - self.entries - self.others;
        for raw in
            text_lines(block.split(|byte| *byte == b'\n').filter(|raw| !raw.trim_ascii().is_empty()).take(wanted))
        {
            match Line::parse(&raw) {
                Line { time: Some(time), host, .. } => {
                    self.first_entry.get_or_insert(time);
                    (self.entries, self.host) = (self.entries + 1, host.map(String::from));
                }
                Line { text: "", .. } => {}
                _ => self.others += 1,
            }
        }
        let newlines = |part: &[u8]| memchr::memchr_iter(b'\n', part).count();
        let (mut counted, mut number) = (0, self.next_line);
        for start in rules.scanner().lines_of_interest(block, &self.source.path) {
            number += newlines(&block[counted..start]);
            counted = start;
            self.read_line(block, start, number, rules);
        }
        self.next_line = number + newlines(&block[counted..]);
        let text = block.trim_ascii_end();
        if !text.is_empty() {
            self.last_line = self.next_line - newlines(&block[text.len()..]);
        }
        let mut last_lines = text_lines(text.rsplit(|byte| *byte == b'\n').take(SAMPLE));
        self.tick(last_lines.find_map(|raw| Line::parse(&raw).time));
    }

    fn tick(&mut self, time: Option<Timestamp>) -> Option<Timestamp> {
        self.clock = Some(after(self.clock, time?));
        self.clock
    }

    fn read_line(&mut self, block: &[u8], start: usize, number: usize, rules: &RuleSet) {
        let end = memchr::memchr(b'\n', &block[start..]).map_or(block.len(), |end| start + end);
        let raw = String::from_utf8_lossy(&block[start..end]);
        let line = Line::parse(&raw);
        let scan = rules.scanner().scan_line(line.text, &self.source.path, || statement(block, start, &line));
        if scan.has_saved_diagnosis && super::saved::read_line(line.text, &mut self.found) {
            return;
        }
        if scan.matches.is_empty() && !scan.has_facts {
            return;
        }
        // An entry's further lines have no time of their own.
        let inherited = || lines_before(block, start).take(SAMPLE).find_map(|raw| Line::parse(&raw).time);
        let time = line.time.or_else(|| self.is_log().then(inherited).flatten());
        let time = self.tick(time).or(line.received.filter(|_| !self.source.explicit_input));
        if scan.has_facts {
            self.stall.read_line(&self.source, number, time, line.text);
            if is_ginkgos_failure(line.message) {
                let message = format!("Ginkgo ends with \"{}\"", sanitize(line.message, 200));
                self.found.note_run_failure(self.source.at(number), message);
            }
            if let Some(kind) = LogEventKind::of(line.text) {
                self.note(kind, &line, number, time);
            }
        }
        let mentions = if scan.matches.is_empty() { Mentions::default() } else { entry_about(block, start, &line) };
        for reading in scan.matches {
            self.hear(reading, &line, mentions.clone(), number, time);
        }
    }

    fn note(&mut self, kind: LogEventKind, line: &Line<'_>, number: usize, time: Option<Timestamp>) {
        let repeats = matches!(kind, LogEventKind::Node(NodeLogEvent::PullFailed { .. }))
            && !self.failed_pulls.insert(kind.clone());
        self.overflowed |= self.found.log_events.len() >= MAX_LOG_EVENTS;
        if self.found.log_events.len() >= MAX_LOG_EVENTS {
            self.failed_pulls.clear();
        } else if !repeats {
            let node = line.host.map(String::from).or_else(|| self.source.parsed_path.node.clone());
            self.found.log_events.push(LogEvent {
                kind,
                source: self.source.clone(),
                mentions: line.mentions(),
                node,
                line: number,
                time,
            });
        }
    }

    fn hear(
        &mut self,
        reading: PatternMatch,
        line: &Line<'_>,
        mentions: Mentions,
        number: usize,
        time: Option<Timestamp>,
    ) {
        let key = (reading.pattern_id, mentions);
        let known = self.episodes_of_sign.entry(reading.pattern_id).or_default();
        if let Some((span, last_line)) = self.current.get(&key).map(|index| &mut self.match_spans[*index]) {
            let silence = time.zip(span.last).map(|(time, last)| time.duration_since(last));
            if silence.is_none_or(|silence| silence <= SILENCE.max(span.lasted() * 2)) {
                (span.first, span.last) = (span.first.or(time), span.last.max(time));
                (span.count, *last_line) = (span.count + 1, number);
                return;
            }
        }
        if *known >= MAX_EPISODES_OF_A_SIGN {
            self.overflowed = true;
            return;
        }
        *known += 1;
        let text = excerpt(line.message, reading.offset.saturating_sub(line.text.len() - line.message.len()));
        let span = MatchSpan {
            kind: MatchKind::LogPattern(reading, text),
            source: self.source.clone(),
            mentions: key.1.clone(),
            line: number,
            first: time,
            last: time,
            count: 1,
            ongoing: false,
            quoted: false,
            is_info_level: line.is_info_level(),
        };
        self.current.insert(key, self.match_spans.len());
        self.match_spans.push((span, number));
    }

    fn is_log(&self) -> bool {
        self.entries > 0 && self.entries * 2 >= self.others
    }

    fn finish(mut self, evidence: &mut Evidence) {
        let (quoted, ending) = (self.source.explicit_input && !self.is_log(), self.clock.filter(|_| self.is_log()));
        self.match_spans.extend(self.stall.finish(&self.source, self.last_line));
        for (mut span, last_line) in self.match_spans {
            let lasts = span.lasted() >= SILENCE
                && ending.zip(span.last).is_some_and(|(ending, last)| ending.duration_since(last) <= span.lasted());
            // clusterctl goes on after a retry that works, and logs nothing of that.
            let is_retry =
                matches!(&span.kind, MatchKind::LogPattern(_, words) if words.contains("Retrying with backoff"));
            // With no times, only a log's very last line is sure not to have been got over. Events are in no useful order.
            let last_words = if !is_retry && (self.source.explicit_input || span.last.is_some()) {
                LAST_WORDS
            } else {
                usize::from(!self.source.path.ends_with("events.log"))
            };
            (span.ongoing, span.quoted) = (lasts || last_line + last_words > self.last_line, quoted && !is_retry);
            self.found.match_spans.push(span);
        }
        if self.overflowed {
            self.found.gaps.push(format!("{}: too many different errors to keep them all", self.source.path));
        }
        let has_news =
            !(self.found.match_spans.is_empty() && self.found.log_events.is_empty() && self.found.saved.is_empty());
        self.found.recognised = usize::from(self.entries > 0 || has_news || !self.found.run_failures.is_empty());
        let parsed_path = &self.source.parsed_path;
        self.found.log_time_ranges.extend(self.first_entry.zip(ending).map(|(first, last)| LogTimeRange {
            cluster: parsed_path.own_cluster().map(String::from),
            is_from_the_suite: is_the_suites(parsed_path.file_kind),
            first,
            last,
        }));
        if self.source.parsed_path.file_kind == FileKind::Kubelet && ending.is_some() {
            let node = self.host.or_else(|| self.source.parsed_path.node.clone());
            self.found.kubelet_logs.push(ArtifactPath { node, ..self.source.parsed_path.clone() });
        }
        evidence.merge(self.found);
    }
}
