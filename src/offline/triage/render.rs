//! Renders the result of `deflake triage` in each output format.
//!
//! A test is called flaky here only if it failed and then passed on retry in the same run. Such failures are grouped separately, in
//! `Triage::flaky`.

use std::error::Error;
use std::fmt::Write;

use askama::Template;

use super::Triage;
use super::grid::{Cell, Grid};
use super::group::{Group, UpstreamStatus};
use super::run::{RunOutcome, RunSummary};
use crate::report::{Field, html, junit, known_field, markdown, reference_field, short_reason, text};
use crate::util::text::{count, list};

/// Longer lists of runs or tests are truncated, except in JSON and YAML.
const MAX_LISTED_NAMES: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Junit,
    Markdown,
    Html,
    Issue,
}

#[derive(Template)]
#[template(path = "triage.html")]
struct Page<'a> {
    triage: &'a Triage,
    grid: Grid<'a>,
}

impl Triage {
    pub fn render(&self, format: Format, colour: bool) -> Result<String, Box<dyn Error>> {
        Ok(match format {
            Format::Text => self.text(colour),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(self)?,
            Format::Junit => self.junit(),
            Format::Markdown => self.markdown(),
            Format::Html => html::escape_control_characters(&Page { triage: self, grid: Grid::of(self) }.render()?),
            Format::Issue => super::issue::drafts(self),
        })
    }

    pub(super) fn headline(&self) -> String {
        let runs_with = |outcome| self.runs.iter().filter(|run| run.outcome == outcome).count();
        let mut headline = format!("{} of {} failed", runs_with(RunOutcome::Failed), count(self.runs.len(), "run"));
        if !self.groups.is_empty() && !self.is_narrowed {
            let _ = write!(headline, ", in {}: {}", count(self.groups.len(), "group"), self.group_counts_by_status());
        }
        let unreadable = runs_with(RunOutcome::Unreadable);
        if unreadable > 0 {
            let _ = write!(headline, "; {unreadable} could not be read");
        }
        headline
    }

    fn group_counts_by_status(&self) -> String {
        let mut counts = Vec::new();
        for (status, label) in [
            (UpstreamStatus::Known, "known"),
            (UpstreamStatus::FixedInNewerRelease, "fixed in a newer release"),
            (UpstreamStatus::New, "new"),
        ] {
            let groups = self.groups.iter().filter(|group| group.status == status).count();
            if groups > 0 {
                counts.push(format!("{groups} {label}"));
            }
        }
        list(counts)
    }

    /// Lists what the groups do not show: runs that could not be read completely, and tests that passed on retry.
    fn notes(&self) -> Vec<Field> {
        let mut notes = Vec::new();
        for RunSummary { name, outcome, errors, .. } in &self.runs {
            match outcome {
                RunOutcome::Unreadable => notes.push(Field::new("Unreadable", format!("{name}: {}", errors.join(" ")))),
                RunOutcome::Unknown => {
                    notes.push(Field::new("Unknown", format!("{name} has no test results, and shows no fault")));
                }
                _ if !errors.is_empty() => notes.push(Field::new("Gap", format!("{name}: {}", list(errors)))),
                _ => {}
            }
        }
        for group in &self.flaky {
            let runs = count(group.runs.len(), "run");
            notes.push(Field::new(
                "Flaky",
                format!("{} passed on retry in {runs}: {}", list(&group.tests), group.reason()),
            ));
        }
        notes
    }

    /// A group that is already filed needs no more than its line in the index, unless it was asked for.
    fn groups_in_detail(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.known_url.is_none() || self.is_narrowed)
    }

    fn text(&self, colour: bool) -> String {
        let mut terminal = text::Terminal::new(colour);
        terminal.line(&[(text::STRONG, &self.headline())]);
        for group in &self.groups {
            terminal.line(&[(text::PLAIN, "  "), (text::PLAIN, &group.index_line())]);
        }
        terminal.fields(&self.notes());
        for group in self.groups_in_detail() {
            terminal.line(&[]);
            group.print(&mut terminal);
        }
        terminal.text
    }

    fn junit(&self) -> String {
        let mut cases: Vec<_> = self.groups.iter().map(Group::junit_case).collect();
        let mut terminal = text::Terminal::new(false);
        terminal.line(&[(text::PLAIN, &self.headline())]);
        terminal.fields(&self.notes());
        cases.push(junit::TestCase::coverage(terminal.text));
        junit::suite(&cases)
    }

    fn markdown(&self) -> String {
        let mut page = markdown::Page::default();
        page.add(&format!("## deflake: {}\n\n", self.headline()));
        for group in &self.groups {
            page.add_line(&format!("{}, {}{}", group.size(), group.id, group.remarks()), &group.reason());
        }
        page.add_fields(&self.notes());
        for group in self.groups_in_detail() {
            let mut body = format!("**Summary:** {}\n", markdown::escape(&group.example.status().summary));
            markdown::write_fields(&mut body, &group.history_fields());
            markdown::write_chain_and_evidence(&mut body, group.example.status());
            markdown::write_fields(&mut body, &group.fields());
            page.add_folded(&(group.cause.clone() + &group.heading()), &body);
        }
        page.finish()
    }
}

impl Group {
    pub(crate) fn index_line(&self) -> String {
        format!("{}, {}{}: {}", self.size(), self.id, self.remarks(), self.reason())
    }

    fn size(&self) -> String {
        format!("{} in {}", count(self.failures.len(), "failure"), count(self.runs.len(), "run"))
    }

    fn reason(&self) -> String {
        short_reason(&self.example)
    }

    /// In parentheses after a space. It is empty for a new group.
    fn remarks(&self) -> String {
        match &self.known_url {
            Some(url) => format!(" (filed as {url})"),
            None if self.status == UpstreamStatus::New => String::new(),
            None => format!(" ({})", self.status_text()),
        }
    }

    pub(super) fn status_text(&self) -> String {
        match self.status {
            UpstreamStatus::Known if self.known_url.is_some() => "already filed".into(),
            UpstreamStatus::Known => "known upstream".into(),
            UpstreamStatus::FixedInNewerRelease => {
                format!("fixed in {}, newer than the release tested", list(&self.fixed_in))
            }
            UpstreamStatus::New => "new".into(),
        }
    }

    /// Returns the part of the group's heading that follows the cause's name.
    fn heading(&self) -> String {
        let origin = self.origin.map(|origin| format!(" ({})", origin.as_str())).unwrap_or_default();
        format!("{origin}: {}, {}, ID {}", self.size(), self.status_text(), self.id)
    }

    /// The fields that say how often the failure occurs, and since when.
    pub(super) fn history_fields(&self) -> Vec<Field> {
        let mut fields = vec![Field::new("Rate", self.history.describe())];
        if self.history.ran > 1 {
            fields.push(Field::new("History", self.history.describe_results()));
        }
        if let (Some(first), Some(last)) = (self.first_seen, self.last_seen) {
            let period = format!("first {}, last {} UTC", first.strftime("%F %R"), last.strftime("%F %R"));
            fields.push(Field::new("Seen", period));
        }
        if let Some(commits) = &self.history.commits {
            fields.push(Field { label: "Commits", text: commits.describe(), url: commits.url.clone() });
        }
        fields
    }

    pub(super) fn tests_with_rates(&self) -> Vec<String> {
        let specs = self.history.specs.iter();
        specs.map(|spec| format!("{} ({} of {})", spec.name, spec.failed, count(spec.ran, "run"))).collect()
    }

    fn fields(&self) -> Vec<Field> {
        let status = self.example.status();
        let mut fields = Vec::from_iter(known_field(&self.example));
        fields.push(Field::new("Signature", self.signature.clone().unwrap_or_default()));
        if status.origin.is_none() {
            fields.push(Field::new("Candidates", status.candidates.join(", ")));
        }
        let describe_run = |name: &String| {
            if *name == self.example_run && self.runs.len() > 1 {
                format!("{name} (shown above)")
            } else {
                name.clone()
            }
        };
        for (label, names) in [("Run", self.runs.iter().map(describe_run).collect()), ("Test", self.tests_with_rates())]
        {
            fields.extend(names.iter().take(MAX_LISTED_NAMES).map(|name| Field::new(label, name)));
            if names.len() > MAX_LISTED_NAMES {
                fields.push(Field::new(label, format!("{} more", names.len() - MAX_LISTED_NAMES)));
            }
        }
        fields.push(Field::new("Advice", &status.advice));
        fields.extend(status.references.iter().map(reference_field));
        fields.push(Field::new("Once filed", self.known_entry.clone().unwrap_or_default()));
        fields.retain(|field| !field.text.is_empty());
        fields
    }

    fn junit_case(&self) -> junit::TestCase {
        let mut terminal = text::Terminal::new(false);
        self.print(&mut terminal);
        let name = match &self.signature {
            Some(signature) => format!("{}: {signature}", self.cause),
            None => self.cause.clone(),
        };
        let failure = Some(self.cause.clone() + &self.heading());
        junit::TestCase { class: self.cause.clone(), name, failure, details: terminal.text }
    }

    fn print(&self, terminal: &mut text::Terminal) {
        terminal.line(&[(text::cause_style(&self.example), &self.cause), (text::STRONG, &self.heading())]);
        terminal.line(&[(text::PLAIN, "  "), (text::PLAIN, &self.example.status().summary)]);
        terminal.fields(&self.history_fields());
        terminal.chain_and_evidence(self.example.status());
        terminal.fields(&self.fields());
    }
}
