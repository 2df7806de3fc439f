//! Reads the objects and Events that commands print for people: `kubectl describe`, `kubectl get events` and `clusterctl describe`.
//! Suites print them when a test fails, and people paste them.

pub(super) mod clusterctl_describe;
mod events;
mod kubectl_describe;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use self::events::EventTable;
pub(super) use self::events::read_suite_events;
use super::parsed::{FileErrors, ParsedArtifacts, Source};
use super::results::{indentation, progress};
use crate::facts::logs::{ErrorLog, LoggedError};
use crate::util::text::pattern;
use crate::util::text::prefix::unprefixed;

const MAX_DESCRIPTION_LINES: usize = 2000;
const MAX_OBJECTS: usize = 2000;

static FIRST_FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*Name: {2,}[a-z0-9][a-z0-9.:-]*$"));
static FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Z][\w -]*[a-zA-Z]:(?: {2,}|$)"));
/// Captures the namespace in a command that a suite has echoed.
static NAMESPACE_FLAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"kubectl .*(?:-n|--namespace)[ =]([a-z0-9-]+)"));

/// Takes a log in blocks of whole lines.
#[derive(Default)]
pub(super) struct PrintedOutput {
    /// The lines of the description that is being read, and the number of its first.
    description: Option<(usize, Vec<String>)>,
    table: Option<EventTable>,
    /// The Go test whose output this is. Those that run in parallel take turns.
    test: String,
    /// By test, the namespace of its last `kubectl` command.
    namespaces: HashMap<String, String>,
    events: Vec<LoggedError>,
    found: ParsedArtifacts,
}

impl PrintedOutput {
    pub fn read_block(&mut self, source: &Source, block: &[u8], first_line: usize) {
        let has = |mark: &str| memchr::memmem::find(block, mark.as_bytes()).is_some();
        if self.description.is_some()
            || self.table.is_some()
            || ["Name:  ", "LAST SEEN", "kubectl ", "=== NAME"].into_iter().any(has)
        {
            for (number, line) in (first_line..).zip(String::from_utf8_lossy(block).lines()) {
                self.read_line(source, unprefixed(line).trim_end(), number);
            }
        }
    }

    fn read_line(&mut self, source: &Source, line: &str, number: usize) {
        if line.is_empty() {
            return self.description.iter_mut().for_each(|(_, lines)| lines.push(String::new()));
        }
        let starts_description = line.contains("Name:  ") && FIRST_FIELD.is_match(line);
        if let Some((_, lines)) = &mut self.description {
            // What a suite prints in front of the output can shift its first line.
            let margin =
                lines[1..].iter().find(|line| !line.is_empty()).map_or(indentation(line), |second| indentation(second));
            let text = line.trim_start();
            let is_inside = indentation(line) > margin
                && !text.starts_with("STEP: ")
                && !(starts_description && indentation(line) == margin + 1);
            if lines.len() < MAX_DESCRIPTION_LINES && (is_inside || (FIELD.is_match(text) && !starts_description)) {
                return lines.push(line.into());
            }
        }
        if self.table.as_mut().is_some_and(|table| table.add_row(line, number)) {
            return;
        }
        self.end_output(source);
        if starts_description {
            self.description = Some((number, vec![line.into()]));
        } else if let Some(command) = line.contains("kubectl ").then(|| NAMESPACE_FLAG.captures(line)).flatten() {
            self.namespaces.insert(self.test.clone(), command[1].into());
        } else if let Some((_, test)) = progress(line) {
            self.test = test.into();
        } else {
            self.table = EventTable::with_header(line, self.namespaces.get(&self.test).map_or("", String::as_str));
        }
    }

    fn end_output(&mut self, source: &Source) {
        if let Some((first_line, lines)) = self.description.take()
            && let Some((view, table)) = kubectl_describe::read(&lines, first_line)
            && self.found.described.len() < MAX_OBJECTS
        {
            // A later description shows the object's later state.
            self.found.described.retain(|(known, _)| known.object != view.object);
            self.found.described.push((view, source.at(first_line)));
            self.events.extend(table.into_errors());
        }
        self.events.extend(self.table.take().into_iter().flat_map(EventTable::into_errors));
        self.events.truncate(MAX_OBJECTS);
    }

    /// Returns whether the text had any such output.
    pub fn finish(mut self, source: &Arc<Source>, parsed: &mut ParsedArtifacts) -> bool {
        self.end_output(source);
        let has_output = !self.events.is_empty() || !self.found.described.is_empty();
        add_events(source, self.events, parsed);
        parsed.described.append(&mut self.found.described);
        has_output
    }
}

pub(super) fn add_events(source: &Arc<Source>, errors: Vec<LoggedError>, parsed: &mut ParsedArtifacts) {
    if !errors.is_empty() {
        let log = ErrorLog { path: Some(source.path.clone()), errors, ..ErrorLog::default() };
        parsed.error_logs.push(FileErrors { source: source.clone(), log });
    }
}
