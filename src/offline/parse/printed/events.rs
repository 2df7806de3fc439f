//! Reads Warning Events from kubectl's tables, and from the `events.log` of Cluster API's suite.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::api::ObjectRef;
use crate::facts::EVENT_COMPONENT;
use crate::facts::logs::LoggedError;
use crate::rules::built_in_causes;
use crate::util::text::{pattern, sanitize};

const MAX_MESSAGE: usize = 600;
const MAX_ROWS: usize = 2000;
/// A Warning that came this recently has not passed, whatever followed it.
const RECENT: SignedDuration = SignedDuration::from_secs(60);
/// kubectl prints kinds in lower case.
const KINDS_OF_TWO_WORDS: [&str; 5] = ["ReplicaSet", "StatefulSet", "DaemonSet", "CronJob", "PersistentVolumeClaim"];

static LIST_HEADER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?:NAMESPACE +)?LAST SEEN +TYPE +REASON +OBJECT +MESSAGE$"));
const AGE: &str = r"(?P<age>[0-9smhdy]+|<\w+>)(?: \(x(?P<count>\d+) over (?P<span>\S+)\))?";
static LIST_ROW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"^\s*(?:(?P<namespace>\S+) +)??{AGE} +(?P<type>Normal|Warning) +(?P<reason>\S+) +(?P<kind>[^\s/.]+)\S*/(?P<name>\S+) +(?P<message>.*)"
    ))
});
static DESCRIBED_ROW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"^\s*(?P<type>Normal|Warning) +(?P<reason>\S+) +{AGE} +\S+(?:, \S+)? +(?P<message>.*)"))
});

struct Row {
    is_warning: bool,
    /// How long ago it was last sent, and how long before that it was first sent.
    age: SignedDuration,
    span: SignedDuration,
    error: LoggedError,
}

#[derive(Default)]
pub(super) struct EventTable {
    /// A table within a description is about that object. A list has a namespace, and names an object in each row.
    object: ObjectRef,
    rows: Vec<Row>,
}

impl EventTable {
    pub fn of(object: ObjectRef) -> Self {
        Self { object, rows: Vec::new() }
    }

    pub fn with_header(line: &str, namespace: &str) -> Option<Self> {
        (line.contains("LAST SEEN") && LIST_HEADER.is_match(line))
            .then(|| Self::of(ObjectRef::new("", "", namespace, "")))
    }

    /// Returns whether the line is a row.
    pub fn add_row(&mut self, line: &str, number: usize) -> bool {
        let format = if self.object.kind.is_empty() { &LIST_ROW } else { &DESCRIBED_ROW };
        let Some(row) = format.captures(line).filter(|_| self.rows.len() < MAX_ROWS) else { return false };
        // deflake's own Events are no evidence. A list does not say who sent an Event, but theirs have a cause for a reason.
        if built_in_causes().any(|cause| cause.name == &row["reason"]) {
            return true;
        }
        let cell = |name| row.name(name).map(|cell| cell.as_str());
        let duration = |name| cell(name).and_then(|text| text.parse().ok()).unwrap_or_default();
        let namespace = cell("namespace").unwrap_or(&self.object.namespace);
        let listed =
            cell("kind").zip(cell("name")).map(|(kind, name)| ObjectRef::new("", &capitalised(kind), namespace, name));
        let error = LoggedError {
            count: cell("count").and_then(|count| count.parse().ok()).unwrap_or(1),
            ..event(listed.unwrap_or_else(|| self.object.clone()), &row["message"], number)
        };
        self.rows.push(Row {
            is_warning: &row["type"] == "Warning",
            age: duration("age"),
            span: duration("span"),
            error,
        });
        true
    }

    /// The Warnings that have not passed. One has if it is no longer sent, and its object has had a Normal Event since.
    pub fn into_errors(self) -> Vec<LoggedError> {
        let has_passed = |warning: &Row| {
            let is_later_news =
                |row: &Row| !row.is_warning && row.age < warning.age && row.error.object == warning.error.object;
            warning.age > warning.span.max(RECENT) && self.rows.iter().any(is_later_news)
        };
        self.rows.iter().filter(|row| row.is_warning && !has_passed(row)).map(|row| row.error.clone()).collect()
    }
}

fn capitalised(kind: &str) -> String {
    let known = KINDS_OF_TWO_WORDS.iter().find(|known| known.eq_ignore_ascii_case(kind));
    known.map_or_else(
        || kind.chars().take(1).flat_map(char::to_uppercase).chain(kind.chars().skip(1)).collect(),
        ToString::to_string,
    )
}

fn event(object: ObjectRef, message: &str, line: usize) -> LoggedError {
    let namespace = Some(object.namespace.clone()).filter(|namespace| !namespace.is_empty());
    LoggedError {
        message: sanitize(message, MAX_MESSAGE),
        line,
        count: 1,
        namespace,
        object: Some(object),
        ..LoggedError::default()
    }
}

/// The suite prints each Event, and each update of one, as a Go value.
static GO_EVENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"InvolvedObject:v1.ObjectReference\{Kind:"(\w+)", Namespace:"([^"]*)", Name:"([^"]+)".*?, Message:("(?:[^"\\]|\\.)*"), "#,
        r"Source:.*?FirstTimestamp:time.Date\(([^)]*)\), LastTimestamp:time.Date\(([^)]*)\), Count:(\d+)",
    ))
});

/// Parses `2026, time.March, 4, 5, 6, 7, 0, time.Local`. Go's zero time is in the year 1.
fn go_time(arguments: &str) -> Option<Timestamp> {
    let fields: Vec<_> = arguments.split(", ").take(6).collect();
    let time = jiff::civil::DateTime::strptime("%Y time.%B %d %H %M %S", fields.join(" ")).ok()?;
    TimeZone::UTC.to_timestamp(time).ok().filter(|time| time.as_second() > 0)
}

pub(in crate::offline::parse) fn read_suite_events(block: &[u8], first_line: usize) -> Vec<LoggedError> {
    let text = String::from_utf8_lossy(block);
    let own = format!("Component:\"{EVENT_COMPONENT}\"");
    let warnings =
        (first_line..).zip(text.lines()).filter(|(_, line)| line.contains("Type:\"Warning\"") && !line.contains(&own));
    let read = |(number, line)| {
        let (_, [kind, namespace, name, message, first, last, count]) = GO_EVENT.captures(line)?.extract();
        let message = serde_json::from_str(message).unwrap_or_else(|_| message.to_owned());
        let error = event(ObjectRef::new("", kind, namespace, name), &message, number);
        Some(LoggedError { first: go_time(first), last: go_time(last), count: count.parse().ok()?, ..error })
    };
    warnings.filter_map(read).collect()
}
