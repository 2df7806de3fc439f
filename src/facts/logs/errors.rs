//! Collects the errors of one log, without knowing any of them. Repeats of an error are kept once, with their count and their times.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ending::{LogEnding, entries_from_the_end};
use super::entry::{Entry, Format, error_format, is_continuation};
use super::message::{MAX_ERROR_LENGTH, ends_a_go_program};
use super::services::ServiceEvent;
use super::{Line, Repeats, decisive_line, failure_rank, roll_over_year, template, time_between};
use crate::api::ObjectRef;
use crate::facts::{Json, NamespacedName};
use crate::util::text::prefix::without_prefixes;
use crate::util::text::{printable, redact, shorten};

/// When a log has this many different errors, the older half goes, apart from those that were repeated.
const MAX_ERRORS: usize = 4000;
const MAX_RESTART: SignedDuration = SignedDuration::from_secs(20);
/// How many lines are searched for the time of a line that has none, or for the last output of a service.
const LOOK_BACK_LINES: usize = 20;
/// A service's error is looked for in this many of its last lines.
const LAST_LINES: usize = 5;
/// What components and controllers log with the error that makes them exit, in lower case.
const EXIT_MESSAGES: [&str; 5] =
    ["command failed", "problem running manager", "unable to start", "unable to create", "failed to run"];

/// The errors of one log.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ErrorLog {
    /// The file, if the log is in one.
    pub path: Option<String>,
    /// The name of the cluster that ran the program, unless that is the management cluster.
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub pod: Option<NamespacedName>,
    /// When the controller read the log. A file has no such time.
    pub read_at: Option<Timestamp>,
    pub errors: Vec<LoggedError>,
}

/// An error that was logged once, or repeatedly with no long pause.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LoggedError {
    /// The first occurrence, redacted, and without the keys that only say who logged it.
    pub message: String,
    pub line: usize,
    pub count: usize,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// Its last occurrence is among the log's last entries.
    pub ends_the_log: bool,
    /// The cluster, the namespace and the object that the entry names. The object's API group is not known.
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub object: Option<ObjectRef>,
    /// Set if something ended with this error.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Exit {
    /// The process that wrote the log.
    Process,
    /// A systemd service, with systemd's words for its status, such as `1/FAILURE`.
    Service { unit: String, status: String },
    /// A node's or a load balancer's Docker container.
    Container { name: String, code: i64 },
    /// Such a container that is paused, or whose exit code is not known.
    ContainerDown { name: String, is_paused: bool },
    /// A node's service that systemd has stopped. The error's last time is when it started again, if it did.
    Stopped { service: String },
    /// A process on a node that a signal has suspended.
    Suspended { process: String },
    /// A controller that was told to stop, and that no other has replaced.
    Shutdown,
}

impl ErrorLog {
    /// For the errors that come from no log.
    pub const EMPTY: Self =
        Self { path: None, cluster: None, node: None, pod: None, read_at: None, errors: Vec::new() };
}

impl LoggedError {
    pub fn lasted(&self) -> SignedDuration {
        time_between(self.first, self.last)
    }
}

/// Takes a log in blocks of whole lines.
#[derive(Debug, Default)]
pub(crate) struct ErrorCollector {
    /// Each error, with the line of its last occurrence.
    errors: Vec<(LoggedError, usize)>,
    /// By template, cluster and object, the index of the latest series of repeats.
    latest: HashMap<(u64, Option<String>, Option<ObjectRef>), usize>,
    /// The stops of the services that have not started since.
    stopped: BTreeMap<&'static str, LoggedError>,
    /// The number of the line that was read last.
    line: usize,
    clock: Option<Timestamp>,
    ending: LogEnding,
    /// The first line of the last entry, without its prefixes, and its number and time.
    last_output: Option<(String, usize, Option<Timestamp>)>,
}

fn text_of(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.trim_ascii_end())
}

/// The lines of the text, the last first.
fn backwards(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.rsplit(|byte| *byte == b'\n').take(LOOK_BACK_LINES)
}

fn last_time_in(text: &[u8]) -> Option<Timestamp> {
    backwards(text).find_map(|raw| Line::parse(&text_of(raw)).time)
}

impl ErrorCollector {
    pub fn starting_at_line(first_line: usize) -> Self {
        Self { line: first_line.saturating_sub(1), ..Self::default() }
    }

    pub fn read_block(&mut self, block: &[u8]) {
        let first_line = self.line + 1;
        let mut start = 0;
        while start < block.len() {
            let end = memchr::memchr(b'\n', &block[start..]).map_or(block.len(), |length| start + length);
            self.line += 1;
            if let Some(format) = error_format(without_prefixes(&block[start..end])) {
                self.read_entry(format, block, start, end);
            }
            start = end + 1;
        }
        self.ending.read_block(block, first_line);
        // The kubelet adds this line to the stream of a container that is gone.
        let is_own = |(_, text): &(usize, &[u8])| !text.starts_with(b"unable to retrieve container logs");
        if let Some((line, text)) = entries_from_the_end(block, first_line).find(is_own) {
            let end = memchr::memchr_iter(b'\n', block).nth(line - first_line).unwrap_or(block.len());
            self.last_output = Some((text_of(text).into_owned(), line, last_time_in(&block[..end])));
        }
    }

    /// Reads the entry whose first line is `block[start..end]`.
    fn read_entry(&mut self, format: Format, block: &[u8], start: usize, end: usize) {
        let mut text = text_of(without_prefixes(&block[start..end])).into_owned();
        if matches!(format, Format::Klog | Format::KlogInfo) {
            let following = block[end..].split(|byte| *byte == b'\n').skip(1).map(without_prefixes);
            for line in following.take_while(|line| is_continuation(line)) {
                text.extend(["\n", &text_of(line)]);
            }
        }
        let mut time = last_time_in(&block[..end]);
        let mut exit = None;
        match format {
            Format::Service => match ServiceEvent::parse(&text) {
                Some(ServiceEvent::Exited(service)) => {
                    // It was stopped for a restart, which has failed.
                    self.stopped
                        .retain(|name, _| !matches!(&service, Exit::Service { unit, .. } if unit.starts_with(name)));
                    exit = Some(service);
                    text = last_output_of_service(&block[..start]);
                }
                Some(ServiceEvent::Stopped(service)) => return self.note_stop(service, time),
                Some(ServiceEvent::Started(service)) => return self.note_start(service, time),
                None => return,
            },
            Format::ExitedContainer => {
                let Some((container, finished)) = container_exit(&text) else { return };
                (exit, time) = (Some(container), Some(finished));
                text.clear();
            }
            // klog ends the process after an entry at its fatal level.
            _ if ends_a_go_program(text.as_bytes()) || (format == Format::Klog && text.starts_with('F')) => {
                exit = Some(Exit::Process);
            }
            _ => {}
        }
        let format = if exit.is_some() { error_format(text.as_bytes()).unwrap_or(Format::Plain) } else { format };
        let entry = Entry::parse(format, &text);
        if format != Format::KlogInfo || !entry.error.is_empty() {
            self.add(&entry, &text, time, exit);
        }
    }

    fn note_stop(&mut self, service: &'static str, time: Option<Timestamp>) {
        let exit = Some(Exit::Stopped { service: service.into() });
        self.stopped
            .insert(service, LoggedError { line: self.line, count: 1, first: time, exit, ..LoggedError::default() });
    }

    /// A service that starts again at once was only restarted.
    fn note_start(&mut self, service: &str, time: Option<Timestamp>) {
        let stop = self.stopped.remove(service).map(|stop| LoggedError { last: time, ..stop });
        self.errors.extend(stop.filter(|stop| stop.lasted() > MAX_RESTART).map(|stop| (stop, self.line)));
    }

    /// Keeps the errors that a later failure is likeliest to come from.
    fn make_room(&mut self) {
        let recent = self.errors.len() - MAX_ERRORS / 2;
        let mut room_for_older = MAX_ERRORS / 4;
        let mut new_indexes = HashMap::new();
        for (index, (error, line)) in std::mem::take(&mut self.errors).into_iter().enumerate() {
            let keeps_older = index < recent && error.count > 1 && room_for_older > 0;
            if index >= recent || keeps_older {
                room_for_older -= usize::from(keeps_older);
                new_indexes.insert(index, self.errors.len());
                self.errors.push((error, line));
            }
        }
        self.latest.retain(|_, index| new_indexes.get(index).map(|new| *index = *new).is_some());
    }

    fn add(&mut self, entry: &Entry<'_>, text: &str, time: Option<Timestamp>, exit: Option<Exit>) {
        let time = time.map(|time| roll_over_year(self.clock, time));
        self.clock = time.or(self.clock);
        let mentions = Line { text, ..Line::default() }.mentions();
        let template = template(&describe(&entry.message, &entry.error)) ^ u64::from(exit.is_some());
        let key = (template, mentions.cluster.clone(), entry.object.clone());
        if let Some((known, last_line)) = self.latest.get(&key).map(|index| &mut self.errors[*index])
            && (Repeats { first: &mut known.first, last: &mut known.last, count: &mut known.count }).extend(time)
        {
            *last_line = self.line;
            return;
        }
        if self.errors.len() >= MAX_ERRORS {
            self.make_room();
        }
        // A key can span lines, so the whole error is redacted before one line of it is picked.
        let message = describe(&redact(&entry.message), &redact(&entry.error));
        let error = LoggedError {
            message: shorten(&printable(&message), MAX_ERROR_LENGTH),
            line: self.line,
            count: 1,
            first: time,
            last: time,
            ends_the_log: false,
            cluster: mentions.cluster,
            namespace: mentions.namespace,
            object: entry.object.clone(),
            exit,
        };
        self.latest.insert(key, self.errors.len());
        self.errors.push((error, self.line));
    }

    /// The first line of the last entry, and its number.
    pub fn last_output(&self) -> Option<(&str, usize)> {
        self.last_output.as_ref().map(|(text, line, _)| (text.as_str(), *line))
    }

    /// A container's log that ends with a fatal error shows that the container exited with it.
    pub fn finish(mut self, is_container_log: bool) -> Vec<LoggedError> {
        let Some((text, last_line, time)) = self.last_output.take() else { return Vec::new() };
        let has_exited = self.errors.last().is_some_and(|(error, line)| error.exit.is_some() && *line == last_line);
        if is_container_log
            && !has_exited
            && let Some(entry) = fatal_entry(&text)
        {
            self.line = last_line;
            self.add(&entry, &text, time, Some(Exit::Process));
        }
        let mark = |(error, line): (_, usize)| LoggedError { ends_the_log: self.ending.includes(line), ..error };
        self.errors.into_iter().map(mark).chain(self.stopped.into_values()).collect()
    }
}

/// One line from a message and its error.
fn describe(message: &str, error: &str) -> String {
    match (decisive_line(message), decisive_line(error)) {
        // controller-runtime and client-go log these with every error.
        ("Reconciler error" | "Unhandled Error" | "", only) | (only, "") => only.into(),
        (message, error) => format!("{message}: {error}"),
    }
}

/// The entry, if a program that has logged it is about to exit. Most errors in a structured log are not fatal.
fn fatal_entry(text: &str) -> Option<Entry<'_>> {
    let format = error_format(text.as_bytes());
    if matches!(format, None | Some(Format::Plain)) {
        let is_failure = !text.starts_with(['{', '\t', ' '])
            && !text.to_lowercase().contains("retry")
            && failure_rank(text).is_some();
        return is_failure.then(|| Entry::parse(Format::Plain, text));
    }
    let entry = Entry::parse(format.filter(|format| *format != Format::KlogInfo)?, text);
    let message = entry.message.to_lowercase();
    let has_fatal_level =
        text.contains("level=fatal") || text.contains(r#""level":"fatal""#) || text.starts_with("FATAL\t");
    (has_fatal_level || EXIT_MESSAGES.iter().any(|start| message.starts_with(start))).then_some(entry)
}

/// What a service printed just before systemd reported its exit, if that is an error.
fn last_output_of_service(earlier: &[u8]) -> String {
    let not_by_systemd = backwards(earlier).filter(|raw| memchr::memmem::find(raw, b" systemd[1]: ").is_none());
    let mut lines =
        not_by_systemd.map(|raw| text_of(without_prefixes(raw))).filter(|line| !line.is_empty()).take(LAST_LINES);
    lines.find(|line| failure_rank(line).is_some()).unwrap_or_default().into_owned()
}

fn container_exit(inspected: &str) -> Option<(Exit, Timestamp)> {
    let inspected: Value = serde_json::from_str(inspected).ok()?;
    let container = inspected.get("Container").unwrap_or(&inspected);
    let name = container.text("Name").trim_start_matches('/').into();
    let code = container.at("State.ExitCode").as_i64()?;
    Some((Exit::Container { name, code }, container.time("State.FinishedAt")?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn errors(log: &str) -> Vec<LoggedError> {
        let mut collector = ErrorCollector::starting_at_line(1);
        collector.read_block(log.as_bytes());
        collector.finish(true)
    }

    #[test]
    fn a_containers_last_entry_is_no_exit_if_its_level_is_info() {
        assert!(errors("2026-03-04T10:00:00Z\tINFO\tPlum not found, ignoring it\n").is_empty());
    }

    #[test]
    fn each_format_gives_the_error_and_its_object_without_the_other_keys() {
        for line in [
            r#"E0304 10:00:00.000000 1 a.go:1] "Reconciler error" err="no \"disk\"" controllerKind="Machine" Machine="ns/m" reconcileID="7""#,
            r#"{"ts":1772618400000.1,"msg":"Reconciler error","controllerKind":"Machine","Machine":{"name":"m","namespace":"ns"},"err":"no \"disk\""}"#,
            "2026-03-04T10:00:00Z stderr F 2026-03-04T10:00:00Z\tERROR\tReconciler error\t{\"controllerKind\": \"Machine\", \
             \"Machine\": {\"name\":\"m\",\"namespace\":\"ns\"}, \"error\": \"no \\\"disk\\\"\"}",
            "2026-03-04T10:00:00Z stderr F E0304 10:00:00.000000 1 a.go:1] \"Reconciler error\" err=<\n\
             2026-03-04T10:00:00Z stderr F \tworking\n2026-03-04T10:00:00Z stderr F \tno \"disk\"\n\
             2026-03-04T10:00:00Z stderr F  > controllerKind=\"Machine\" Machine=\"ns/m\"",
        ] {
            let [error] = errors(line).try_into().unwrap();
            let machine = ObjectRef::new("", "Machine", "ns", "m");
            assert_eq!((error.message.as_str(), error.object), ("no \"disk\"", Some(machine)), "{line}");
        }
    }

    #[test]
    fn capds_entry_on_a_failed_command_gives_kubeadms_error_however_long_its_output() {
        let start = r#"I0304 10:00:00.000000 1 a.go:1] "Failed running boostrap command" Cluster="ns/c" command="kubeadm init""#;
        let stderr = "stderr=<\n\terror: error execution phase certs: bad name\n\tTo see the stack trace of this error, retry\n >";
        for error in
            ["\"exited with status: 1, \"", "<\n\texited with status: 1, [init] Using\n\t[certs] Using\n > stdout=\"\""]
        {
            let [found] = errors(&format!("{start} error={error} {stderr}\n")).try_into().unwrap();
            assert_eq!(found.message, "Failed running boostrap command: error: error execution phase certs: bad name");
        }
        assert!(errors(start).is_empty(), "an info entry with no error reports none");
    }

    #[test]
    fn a_containers_exit_is_read_with_and_without_mobys_wrapper() {
        let container = r#"{"Id":"ab","State":{"Status":"exited","ExitCode":137,"FinishedAt":"2026-03-04T10:00:00Z"},"Name":"/c-lb"}"#;
        for inspected in [container.to_owned(), format!(r#"{{"Container":{container},"Raw":{container}}}"#)] {
            let [exit] = errors(&inspected).try_into().unwrap();
            assert_eq!(exit.exit, Some(Exit::Container { name: "c-lb".into(), code: 137 }));
        }
    }

    #[test]
    fn a_stack_trace_does_not_push_its_error_away_from_the_end() {
        let trace = "example.com/op.(*Reconciler).Start.func2\n\t/src/op/main.go:203\n".repeat(20);
        let stopping = "2026-03-04T10:00:00Z\tINFO\tStopping\n";
        let log = format!(
            "2026-03-04T10:00:00Z\tERROR\tsetup\tproblem running manager\t{{\"error\": \"no cache\"}}\n{trace}"
        );
        assert!(errors(&log).iter().any(|error| error.exit.is_some() && error.message.ends_with("no cache")));
        assert!(errors(&format!("{log}{}", stopping.repeat(2)))[0].ends_the_log);
        assert!(!errors(&format!("{log}{}", stopping.repeat(5)))[0].ends_the_log);
    }

    #[test]
    fn repeats_are_counted_until_a_long_pause() {
        let line = |time: &str| format!("E0304 {time}.000000 1 a.go:1] \"Cannot reach 10.0.0.{}\"\n", &time[7..]);
        let found = errors(&["10:00:01", "10:00:32", "10:30:03"].map(line).concat());
        assert_eq!(found.iter().map(|error| (error.line, error.count)).collect::<Vec<_>>(), [(1, 2), (3, 1)]);
    }

    #[test]
    fn an_exit_has_the_last_error_before_it() {
        let journal = "Mar 04 10:00:00 n1 containerd[3]: containerd: failed to load its config\n\
                       Mar 04 10:00:00 n1 systemd[1]: containerd.service: Main process exited, code=exited, status=1/FAILURE";
        let [exit] = errors(journal).try_into().unwrap();
        assert_eq!(exit.message, "containerd: failed to load its config");
        assert_eq!(exit.exit, Some(Exit::Service { unit: "containerd.service".into(), status: "1/FAILURE".into() }));

        let [exit] = errors("Usage:\n  --v int\nunknown flag: --old\n").try_into().unwrap();
        assert_eq!((exit.message.as_str(), exit.line, exit.exit), ("unknown flag: --old", 3, Some(Exit::Process)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_log_gives_bounded_single_lines_without_its_password(
            log in r#"(E0304 10:00:00\.0 1 a\.go:1\] |"|err=|<\n|\n|\t| >|\\| |é|\{"level":"error"|time=| level=error |msg=|error| password=hunter2hunter2 |Mar 04 |: ){0,30}"#,
        ) {
            for error in errors(&log) {
                prop_assert!(!error.message.contains(char::is_control) && !error.message.contains("hunter2"));
                prop_assert!((1..=log.lines().count()).contains(&error.line));
            }
        }
    }
}
