//! Scans a log as a stream, and keeps only its log pattern matches and its log events.
//!
//! A log event is a log line that records an action, such as an image deletion or a step of `clusterctl move`. An entry is one
//! message of the log, with its timestamp, and may take several lines. A block is a batch of whole lines. A paste is text that the
//! user named or piped in, and that has too few timestamps to be a log.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;

use super::log_context::{entry_mentions, lines_before, text_lines, unwrapped_message};
use super::output_tail::OutputTail;
use super::own_output::OwnOutput;
use super::readiness::ReadinessTracker;
use super::stack_trace::first_own_frame;
use crate::facts::NodeLogEvent;
use crate::facts::logs::{ErrorCollector, ErrorLog, Line, LogEnding, MAX_PAUSE, Repeats, roll_over_year, template};
use crate::offline::parse::bytes::decode::{MAX_LINE, count_newlines, in_blocks};
use crate::offline::parse::parsed::{
    FileErrors, LogEvent, LogTimeRange, MatchKind, MatchSpan, Mentions, ParsedArtifacts, Source,
};
use crate::offline::parse::printed::{PrintedOutput, add_events, read_suite_events};
use crate::offline::parse::results::console::Console;
use crate::offline::parse::results::merge::Report;
use crate::offline::parse::time_zone::is_written_by_suite;
use crate::offline::parse::{ArtifactPath, FileKind, LogEventKind};

use crate::rules::{PatternMatch, RuleSet};
use crate::util::text::{count, excerpt};

const MAX_SPANS_PER_PATTERN: usize = 500;
/// How the log of a controller-runtime manager can end once it has been told to stop.
const MANAGER_SHUTDOWN: [&str; 3] =
    ["proceeding to shutdown the manager", "stop sequence was engaged", "stopped leading"];
const MAX_LOG_EVENTS: usize = 20_000;
/// How many lines are parsed to detect a log's format, or to find a nearby timestamp.
const SAMPLE_LINES: usize = 40;

pub(crate) fn read(
    source: &Arc<Source>,
    first_line: usize,
    reader: impl Read,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let mut log = LogScan::new(source, first_line);
    let outcome = in_blocks(reader, |block| log.read_block(block, rules));
    log.finish(parsed);
    note_long_lines(source, outcome?, parsed);
    Ok(())
}

/// As `read`, for a log that may be a test runner's console output.
pub(crate) fn read_with_results(
    source: &Arc<Source>,
    reader: impl Read,
    rules: &RuleSet,
    parsed: &mut ParsedArtifacts,
) -> io::Result<()> {
    let (mut log, mut console) = (LogScan::new(source, 1), Console::new(source, rules));
    let mut own_output = OwnOutput::default();
    let outcome = in_blocks(reader, |block| {
        let block = own_output.blank(block);
        log.read_block(&block, rules);
        console.read_block(&block);
    });
    let results = console.finish();
    // An excerpt is different: whoever cut it out chose its lines for their bearing on the failure.
    if results.other_reports.iter().any(Report::is_of_a_suite) && results.unread_results.is_empty() {
        log.treat_as_suite_output();
    }
    log.finish(parsed);
    parsed.merge(results);
    note_long_lines(source, outcome?, parsed);
    Ok(())
}

pub(crate) fn match_spans_in(source: &Arc<Source>, text: &str, rules: &RuleSet) -> Vec<MatchSpan> {
    let mut found = ParsedArtifacts::default();
    // Reading from memory cannot fail.
    let _ = read(source, 1, text.as_bytes(), rules, &mut found);
    found.match_spans
}

fn note_long_lines(source: &Source, long_lines: usize, parsed: &mut ParsedArtifacts) {
    if long_lines > 0 {
        let lines = count(long_lines, "line");
        parsed.gaps.push(format!("{}: read only the first {} MiB of {lines}", source.path, MAX_LINE >> 20));
    }
}

#[derive(Default)]
struct LogScan {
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
    /// Each span, with the line of its last match.
    match_spans: Vec<(MatchSpan, usize)>,
    /// The index of the latest span in `match_spans` for each pattern ID, each cluster and namespace that its lines mention, and, of
    /// panics and races, each different one.
    latest_spans: HashMap<(usize, Mentions, Option<String>), usize>,
    spans_per_pattern: HashMap<usize, usize>,
    failed_pulls: BTreeSet<LogEventKind>,
    readiness: ReadinessTracker,
    errors: ErrorCollector,
    ending: LogEnding,
    tail: OutputTail,
    printed: PrintedOutput,
    /// A limit was reached, so some matches or events were dropped.
    overflowed: bool,
    /// What this log has given so far. `finish` adds it to the caller's evidence.
    found: ParsedArtifacts,
}

impl LogScan {
    fn new(source: &Arc<Source>, first_line: usize) -> Self {
        Self {
            source: source.clone(),
            next_line: first_line,
            errors: ErrorCollector::starting_at_line(first_line),
            ..Self::default()
        }
    }

    fn treat_as_suite_output(&mut self) {
        self.source = self.source.as_suite_output();
        self.errors = ErrorCollector::default();
        for (span, _) in &mut self.match_spans {
            span.source = self.source.clone();
        }
    }

    /// Counts how many of the log's first lines are entries in a known format.
    fn sample_format(&mut self, block: &[u8]) {
        let wanted = SAMPLE_LINES - self.entries - self.others;
        let lines = block.split(|byte| *byte == b'\n').filter(|raw| !raw.trim_ascii().is_empty());
        for raw in text_lines(lines.take(wanted)) {
            let line = Line::parse(&raw);
            if let Some(time) = line.time {
                self.first_entry.get_or_insert(time);
                self.entries += 1;
                self.host = line.host.map(String::from);
            } else if !line.text.is_empty() {
                self.others += 1;
            }
        }
    }

    fn read_block(&mut self, block: &[u8], rules: &RuleSet) {
        self.sample_format(block);
        self.ending.read_block(block, self.next_line);
        if self.source.named_by_user || self.is_suite_output() {
            self.tail.read_block(block, self.next_line);
        }
        if self.source.parsed_path.file_kind == FileKind::Events {
            add_events(&self.source, read_suite_events(block, self.next_line), &mut self.found);
        } else if self.source.parsed_path.names_no_cluster_node_or_pod() {
            self.printed.read_block(&self.source, block, self.next_line);
        }
        // The suite's output mixes all specs, and a failed spec's own output is in the test results.
        if !self.is_suite_output() {
            self.errors.read_block(block);
        }
        let mut counted = 0;
        let mut number = self.next_line;
        for start in rules.scanner().lines_of_interest(block, &self.source.path) {
            number += count_newlines(&block[counted..start]);
            counted = start;
            self.read_line(block, start, number, rules);
        }
        self.next_line = number + count_newlines(&block[counted..]);
        let text = block.trim_ascii_end();
        if !text.is_empty() {
            self.last_line = self.next_line - count_newlines(&block[text.len()..]);
        }
        let mut last_lines = text_lines(text.rsplit(|byte| *byte == b'\n').take(SAMPLE_LINES));
        self.advance_clock(last_lines.find_map(|raw| Line::parse(&raw).time));
    }

    fn is_suite_output(&self) -> bool {
        self.source.parsed_path.file_kind == FileKind::SuiteOutput
    }

    fn advance_clock(&mut self, time: Option<Timestamp>) -> Option<Timestamp> {
        self.clock = Some(roll_over_year(self.clock, time?));
        self.clock
    }

    fn read_line(&mut self, block: &[u8], start: usize, number: usize, rules: &RuleSet) {
        let end = memchr::memchr(b'\n', &block[start..]).map_or(block.len(), |end| start + end);
        let raw = String::from_utf8_lossy(&block[start..end]);
        let line = Line::parse(&raw);
        let scan = rules.scanner().scan_line(line.text, &self.source.path, || unwrapped_message(block, start, &line));
        if scan.has_saved_diagnosis && crate::offline::parse::saved::read_line(line.text, &mut self.found) {
            return;
        }
        if scan.matches.is_empty() && !scan.may_have_log_event {
            return;
        }
        let mut time = line.time;
        if time.is_none() && self.has_log_format() {
            // The further lines of a multi-line entry have no time of their own.
            time = lines_before(block, start).take(SAMPLE_LINES).find_map(|raw| Line::parse(&raw).time);
        }
        time = self.advance_clock(time);
        if time.is_none() && !self.source.named_by_user {
            time = line.received;
        }
        if scan.may_have_log_event {
            self.readiness.read_line(&self.source, number, time, line.text);
            if let Some(kind) = LogEventKind::of(line.text) {
                self.add_event(kind, &line, number, time);
            }
        }
        let mentions = if scan.matches.is_empty() { Mentions::default() } else { entry_mentions(block, start, &line) };
        for pattern_match in scan.matches {
            let frame = pattern_match.shows_a_defect().then(|| first_own_frame(&block[start..])).flatten();
            self.add_match(pattern_match, &line, frame.as_deref(), mentions.clone(), number, time);
        }
    }

    fn add_event(&mut self, kind: LogEventKind, line: &Line<'_>, number: usize, time: Option<Timestamp>) {
        if self.found.log_events.len() >= MAX_LOG_EVENTS {
            self.overflowed = true;
            return;
        }
        // The kubelet logs a failed pull again at each retry.
        let is_failed_pull = matches!(kind, LogEventKind::Node(NodeLogEvent::PullFailed { .. }));
        if is_failed_pull && !self.failed_pulls.insert(kind.clone()) {
            return;
        }
        self.found.log_events.push(LogEvent {
            kind,
            source: self.source.clone(),
            mentions: line.mentions(),
            node: line.host.map(String::from).or_else(|| self.source.parsed_path.node.clone()),
            line: number,
            time,
        });
    }

    fn add_match(
        &mut self,
        pattern_match: PatternMatch,
        line: &Line<'_>,
        frame: Option<&str>,
        mentions: Mentions,
        number: usize,
        time: Option<Timestamp>,
    ) {
        let defect = pattern_match
            .shows_a_defect()
            .then(|| frame.map_or_else(|| template(line.message).to_string(), String::from));
        let key = (pattern_match.pattern_id, mentions, defect);
        let span_count = self.spans_per_pattern.entry(pattern_match.pattern_id).or_default();
        if let Some((span, last_line)) = self.latest_spans.get(&key).map(|index| &mut self.match_spans[*index])
            && (Repeats { first: &mut span.first, last: &mut span.last, count: &mut span.count }).extend(time)
        {
            *last_line = number;
            return;
        }
        if *span_count >= MAX_SPANS_PER_PATTERN {
            self.overflowed = true;
            return;
        }
        *span_count += 1;
        let text = excerpt(line.message, pattern_match.offset.saturating_sub(line.text.len() - line.message.len()));

        let (_, mentions, _) = key.clone();
        let span = MatchSpan {
            kind: MatchKind::LogPattern(pattern_match, text),
            source: self.source.clone(),
            mentions,
            line: number,
            first: time,
            last: time,
            count: 1,
            ongoing: false,
            quoted: false,
            is_info_level: line.is_info_level(),
            frame: frame.map(String::from),
        };
        self.latest_spans.insert(key, self.match_spans.len());
        self.match_spans.push((span, number));
    }

    /// Whether enough of the first lines have timestamps for the text to be a log, as opposed to prose or a paste.
    fn has_log_format(&self) -> bool {
        self.entries > 0 && self.entries * 2 >= self.others
    }

    /// Whether nothing shows that the error stopped before the log ended. `last_match` is the line of the span's last match.
    fn is_ongoing(&self, span: &MatchSpan, last_match: usize, end_time: Option<Timestamp>) -> bool {
        let repeats_until_the_end = span.lasted() >= MAX_PAUSE
            && end_time.zip(span.last).is_some_and(|(end, last)| end.duration_since(last) <= span.lasted());
        let ends_the_log = if !is_clusterctl_retry(span) && (self.source.named_by_user || span.last.is_some()) {
            self.ending.includes(last_match)
        } else {
            // Without times, any later line may mean recovery, so only the last line counts. Events are unordered, so none does.
            last_match >= self.last_line && !self.source.path.ends_with("events.log")
        };
        repeats_until_the_end || ends_the_log
    }

    /// Keeps the errors and the end of the output. Returns whether the text was pasted and reports a failure.
    fn keep_errors(&mut self, is_paste: bool) -> bool {
        let path = &self.source.parsed_path;
        let mut errors = std::mem::take(&mut self.errors).finish(path.pod.is_some());

        errors.shrink_to_fit();
        // deflake's own troubles with a cluster follow from the fault.
        if !errors.is_empty() && !is_paste && !self.source.path.ends_with("deflake/deflake.log") {
            let log = ErrorLog {
                path: Some(self.source.path.clone()),
                cluster: path.cluster_unless_shared().map(String::from),
                node: self.host.clone().or_else(|| path.node.clone()),
                pod: path.pod.clone(),
                read_at: None,
                errors,
            };
            self.found.error_logs.push(FileErrors { source: self.source.clone(), log });
        }
        if !is_paste && !self.is_suite_output() {
            return false;
        }
        let output = std::mem::take(&mut self.tail).finish(&self.source, is_paste && !self.is_suite_output());
        let reports_a_failure = output.is_pasted && !output.decisive_lines.is_empty();
        self.found.command_outputs.push(output);
        reports_a_failure
    }

    fn finish(mut self, parsed: &mut ParsedArtifacts) {
        let is_paste = self.source.named_by_user && !self.has_log_format();
        let end_time = if self.has_log_format() { self.clock } else { None };
        self.match_spans.extend(self.readiness.finish(&self.source, self.last_line));
        for (mut span, last_match) in std::mem::take(&mut self.match_spans) {
            span.ongoing = self.is_ongoing(&span, last_match, end_time);
            span.quoted = is_paste && !is_clusterctl_retry(&span);
            self.found.match_spans.push(span);
        }
        if self.overflowed {
            self.found.gaps.push(format!("{}: too many different errors to keep them all", self.source.path));
        }
        let shutdown =
            self.errors.last_output().filter(|(text, _)| MANAGER_SHUTDOWN.iter().any(|end| text.contains(end)));
        let shutdown = shutdown.map(|(_, line)| self.source.at(line));
        let describes_objects = std::mem::take(&mut self.printed).finish(&self.source, &mut self.found);
        let quotes_a_failure = self.keep_errors(is_paste);
        let has_evidence = quotes_a_failure
            || describes_objects
            || !(self.found.match_spans.is_empty() && self.found.log_events.is_empty() && self.found.saved.is_empty());
        self.found.recognised_files =
            usize::from(self.entries > 0 || has_evidence || !self.found.run_failures.is_empty());
        let parsed_path = &self.source.parsed_path;
        if let (Some(first), Some(last)) = (self.first_entry, end_time) {
            self.found.log_time_ranges.push(LogTimeRange {
                cluster: parsed_path.cluster_unless_shared().map(String::from),
                is_from_the_suite: is_written_by_suite(parsed_path.file_kind),
                first,
                last,
                pod: parsed_path.pod.clone(),
                shutdown,
            });
        }
        if self.source.parsed_path.file_kind == FileKind::Kubelet && end_time.is_some() {
            let node = self.host.or_else(|| self.source.parsed_path.node.clone());
            self.found.kubelet_logs.push(ArtifactPath { node, ..self.source.parsed_path.clone() });
        }
        parsed.merge(self.found);
    }
}

/// clusterctl logs nothing when a retry succeeds, so its retry message does not show that the error persisted.
fn is_clusterctl_retry(span: &MatchSpan) -> bool {
    matches!(&span.kind, MatchKind::LogPattern(_, text) if text.contains("Retrying with backoff"))
}
