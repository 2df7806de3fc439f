//! The report for a terminal.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use super::Report;
use super::wording::{Field, clock, heading, place};
use crate::api::{FlakeDiagnosis, Link};
use crate::util::text::printable;

pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const PLAIN: Style = Style::new();

/// Lines for a terminal. Anyone with access can store a diagnosis, so every part is escaped here, whoever wrote it.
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

    pub fn field(&mut self, Field { label, text, .. }: &Field) {
        self.line(&[(STRONG, &format!("  {:<7} ", format!("{label}:"))), (PLAIN, text)]);
    }

    pub fn chain(&mut self, chain: &[Link]) {
        for (number, link) in (1..).zip(chain) {
            let place = place(link).map(|place| format!(" ({place})")).unwrap_or_default();
            self.line(&[
                (FAINT, &format!("{number:>3}. {:<8} ", clock(link))),
                (PLAIN, &link.message),
                (FAINT, &place),
            ]);
        }
    }

    pub(super) fn diagnosis(&mut self, report: &Report, item: &FlakeDiagnosis) {
        self.line(&[(cause_style(item), &item.spec.cause), (STRONG, &heading(item))]);
        self.line(&[(PLAIN, "  "), (PLAIN, &item.status().summary)]);
        self.chain(&item.status().chain);
        for field in report.fields(item) {
            self.field(&field);
        }
    }
}

pub(crate) fn cause_style(item: &FlakeDiagnosis) -> Style {
    if item.status().origin.is_some() { AnsiColor::Red } else { AnsiColor::Yellow }.on_default().bold()
}

pub(super) fn render(report: &Report, colour: bool) -> String {
    let mut terminal = Terminal::new(colour);
    terminal.line(&[(STRONG, &report.verdict())]);
    for note in report.prevented() {
        terminal.line(&[(STRONG, "Prevented: "), (PLAIN, note)]);
    }
    terminal.line(&[(FAINT, &report.coverage_line())]);
    for gap in report.gaps() {
        terminal.line(&[(PLAIN, "  "), (AnsiColor::Yellow.on_default(), &gap)]);
    }
    for item in &report.items {
        terminal.line(&[]);
        terminal.diagnosis(report, item);
    }
    terminal.text
}
