//! A triage in each format.

use std::error::Error;
use std::fmt::Write;

use askama::Template;

use super::{Group, Outcome, RunRow, Standing, Triage};
use crate::report::{Field, html, junit, markdown, see, text};
use crate::util::text::{count, list};

/// A long list of runs or tests is cut to this many for people. JSON has them all.
const SHOWN: usize = 20;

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
}

fn field(label: &'static str, text: String) -> Field {
    Field { label, text, url: None }
}

impl Triage {
    pub fn render(&self, format: Format, colour: bool) -> Result<String, Box<dyn Error>> {
        Ok(match format {
            Format::Text => self.text(colour),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(self)?,
            Format::Junit => self.junit(),
            Format::Markdown => self.markdown(),
            Format::Html => html::finish(&Page { triage: self }.render()?),
            Format::Issue => super::issue::drafts(self),
        })
    }

    pub(super) fn verdict(&self) -> String {
        let with = |outcome| self.runs.iter().filter(|run| run.outcome == outcome).count();
        let mut verdict = format!("{} of {} failed", with(Outcome::Failed), count(self.runs.len(), "run"));
        let standings = [
            (Standing::Known, "known"),
            (Standing::FixedInNewerRelease, "fixed in a newer release"),
            (Standing::New, "new"),
        ];
        let coverage_tracker = standings.into_iter().filter_map(|(standing, words)| {
            let groups = self.groups.iter().filter(|group| group.status == standing).count();
            (groups > 0).then(|| format!("{groups} {words}"))
        });
        if !self.groups.is_empty() {
            let _ = write!(verdict, ", in {}: {}", count(self.groups.len(), "group"), list(coverage_tracker));
        }
        if let unreadable @ 1.. = with(Outcome::Unreadable) {
            let _ = write!(verdict, "; {unreadable} could not be read");
        }
        verdict
    }

    /// What the groups leave out.
    fn notes(&self) -> Vec<Field> {
        let of_runs = self.runs.iter().filter_map(|run| match (run.outcome, &run.errors[..]) {
            (Outcome::Unreadable, errors) => Some(field("Unread", format!("{}: {}", run.name, errors.join(" ")))),
            (Outcome::Unknown, _) => {
                Some(field("Unknown", format!("{} has no test results, and shows no fault", run.name)))
            }
            (_, []) => None,
            (_, errors) => Some(field("Gap", format!("{}: {}", run.name, list(errors)))),
        });
        let flaky = self.flaky.iter().map(|group| {
            field("Flaky", format!("{} in {}: {}", group.cause, count(group.runs.len(), "run"), list(&group.tests)))
        });
        of_runs.chain(flaky).collect()
    }

    fn text(&self, colour: bool) -> String {
        let mut terminal = text::Terminal::new(colour);
        terminal.line(&[(text::STRONG, &self.verdict())]);
        self.notes().iter().for_each(|note| terminal.field(note));
        for group in &self.groups {
            terminal.line(&[]);
            group.print(&mut terminal);
        }
        terminal.text
    }

    fn junit(&self) -> String {
        let of_groups = self.groups.iter().map(|group| {
            let mut terminal = text::Terminal::new(false);
            group.print(&mut terminal);
            let name = group
                .signature
                .as_ref()
                .map_or(group.cause.clone(), |signature| format!("{}: {signature}", group.cause));
            junit::Case {
                class: group.cause.clone(),
                name,
                failure: Some(group.cause.clone() + &group.heading()),
                details: terminal.text,
            }
        });
        let mut terminal = text::Terminal::new(false);
        terminal.line(&[(text::PLAIN, &self.verdict())]);
        self.notes().iter().for_each(|note| terminal.field(note));
        let runs =
            junit::Case { class: "Coverage".into(), name: "Coverage".into(), failure: None, details: terminal.text };
        junit::suite(&of_groups.chain([runs]).collect::<Vec<_>>())
    }

    fn markdown(&self) -> String {
        let mut page = format!("## deflake: {}\n", self.verdict());
        markdown::fields(&mut page, &self.notes());
        for group in &self.groups {
            let (heading, summary) = (group.cause.clone() + &group.heading(), &group.example.status().summary);
            let _ =
                writeln!(page, "\n### {}\n\n**Summary:** {}", markdown::escape(&heading), markdown::escape(summary));
            markdown::chain(&mut page, &group.example.status().chain);
            markdown::fields(&mut page, &group.fields());
        }
        page
    }
}

impl Group {
    pub(super) fn standing(&self) -> String {
        match self.status {
            Standing::Known => "known upstream".into(),
            Standing::FixedInNewerRelease => {
                format!("fixed in {}, newer than the release tested", list(&self.fixed_in))
            }
            Standing::New => "new".into(),
        }
    }

    /// What follows the cause's name.
    fn heading(&self) -> String {
        let origin = self.origin.map(|origin| format!(" ({})", origin.as_str())).unwrap_or_default();
        format!(
            "{origin}: {} in {}, {}",
            count(self.failures.len(), "failure"),
            count(self.runs.len(), "run"),
            self.standing()
        )
    }

    fn failures_in(&self, run: &RunRow) -> usize {
        self.failures.iter().filter(|failure| failure.run == run.name).count()
    }

    fn fields(&self) -> Vec<Field> {
        let status = self.example.status();
        let mut fields: Vec<_> = self.signature.iter().map(|signature| field("Error", signature.clone())).collect();
        let candidates = status.candidates.iter().take(8).cloned().collect::<Vec<_>>().join(", ");
        fields.extend(self.signature.as_ref().filter(|_| !candidates.is_empty()).map(|_| field("Maybe", candidates)));
        let span = self
            .first_seen
            .zip(self.last_seen)
            .map(|(first, last)| [first, last].map(|time| time.strftime("%F %R").to_string()));
        fields.extend(span.map(|[first, last]| field("Seen", format!("first {first}, last {last} UTC"))));
        for (label, names) in [("Run", &self.runs), ("Test", &self.tests)] {
            let mark =
                |name: &String| if *name == self.example_run && self.runs.len() > 1 { " (shown above)" } else { "" };
            fields.extend(names.iter().take(SHOWN).map(|name| field(label, format!("{name}{}", mark(name)))));
            fields.extend((names.len() > SHOWN).then(|| field(label, format!("{} more", names.len() - SHOWN))));
        }
        fields.extend((!status.advice.is_empty()).then(|| field("Advice", status.advice.clone())));
        fields.extend(status.references.iter().map(see));
        fields
    }

    fn print(&self, terminal: &mut text::Terminal) {
        terminal.line(&[(text::cause_style(&self.example), &self.cause), (text::STRONG, &self.heading())]);
        terminal.line(&[(text::PLAIN, "  "), (text::PLAIN, &self.example.status().summary)]);
        terminal.chain(&self.example.status().chain);
        self.fields().iter().for_each(|field| terminal.field(field));
    }
}
