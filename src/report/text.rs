//! Renders the report as text for a terminal, with optional colour.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use super::Report;
use super::answers::Detail;
use super::wording::{
    EvidenceRow, Field, chain_to_show, evidence_leads, evidence_rows, heading, log_position, time_of_day,
};
use crate::api::{FlakeDiagnosis, Link, Status};
use crate::util::text::printable;

pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const PLAIN: Style = Style::new();

/// The width of "Advice", so that the fields of most diagnoses line up with each other.
const MIN_LABEL_WIDTH: usize = 6;

/// Collects lines of output. Anyone with write access to the cluster can store a diagnosis, so all text is escaped here.
pub(crate) struct Terminal {
    pub text: String,
    colour: bool,
}

impl Terminal {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    pub fn line(&mut self, parts: &[(Style, &str)]) {
        for (style, part) in parts {
            let style = if self.colour { *style } else { PLAIN };
            let _ = write!(self.text, "{style}{}{style:#}", printable(part));
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// Writes one line for each field, with the texts aligned after the longest label.
    pub fn fields(&mut self, fields: &[Field]) {
        let width = fields.iter().map(|field| field.label.len()).max().unwrap_or_default().max(MIN_LABEL_WIDTH);
        for Field { label, text, .. } in fields {
            let padding = " ".repeat(width - label.len());
            self.line(&[(STRONG, &format!("  {label}:{padding} ")), (PLAIN, text)]);
        }
    }

    fn chain(&mut self, chain: &[Link]) {
        for (number, link) in (1..).zip(chain) {
            let source = log_position(link).map(|place| format!(" ({place})")).unwrap_or_default();
            self.line(&[
                (FAINT, &format!("{number:>3}. {:<8} ", time_of_day(link))),
                (PLAIN, &link.message),
                (FAINT, &source),
            ]);
        }
    }

    fn evidence(&mut self, status: &Status) {
        for EvidenceRow { kind, time, message, position, .. } in evidence_rows(status) {
            let position = position.map(|position| format!(" ({position})")).unwrap_or_default();
            self.line(&[
                (STRONG, &format!("  {kind:<7} ")),
                (FAINT, &format!("{time:<8} ")),
                (PLAIN, &message),
                (FAINT, &position),
            ]);
        }
    }

    pub(super) fn diagnosis(&mut self, report: &Report, detail: &Detail<'_>, with_summary: bool) {
        let item = detail.diagnosis;
        self.line(&[(cause_style(item), &item.spec.cause), (STRONG, &heading(item))]);
        if with_summary {
            self.line(&[(PLAIN, "  "), (PLAIN, &item.status().summary)]);
        }
        self.chain_and_evidence(item.status());
        self.fields(&report.fields(detail));
    }

    pub fn chain_and_evidence(&mut self, status: &Status) {
        if evidence_leads(status) {
            self.evidence(status);
            self.chain(&chain_to_show(status));
        } else {
            self.chain(&status.chain);
            self.evidence(status);
        }
    }
}

/// A known cause is red, and an undetermined one is yellow.
pub(crate) fn cause_style(item: &FlakeDiagnosis) -> Style {
    if item.status().origin.is_some() { AnsiColor::Red } else { AnsiColor::Yellow }.on_default().bold()
}

pub(super) fn render(report: &Report, colour: bool) -> String {
    let mut terminal = Terminal::new(colour);
    terminal.line(&[(STRONG, &report.headline())]);
    let answers = report.answers();
    for answer in &answers {
        terminal.line(&[
            (cause_style(answer.diagnosis), &format!("  {}{}: ", answer.title(), answer.remarks())),
            (PLAIN, &answer.reason()),
        ]);
    }
    for Field { label, text, .. } in report.notes() {
        terminal.line(&[(STRONG, &format!("{label}: ")), (PLAIN, &text)]);
    }
    terminal.line(&[(FAINT, &report.coverage_line())]);
    for gap in report.gaps() {
        terminal.line(&[(PLAIN, "  "), (AnsiColor::Yellow.on_default(), &gap)]);
    }
    for detail in report.details() {
        let was_just_said = matches!(&answers[..], [only] if only.reason() == detail.diagnosis.status().summary);
        terminal.line(&[]);
        terminal.diagnosis(report, &detail, !was_just_said);
    }
    terminal.text
}
