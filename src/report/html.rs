//! Renders the report as a single HTML page, with no scripts and no external resources.

use askama::Template;

use super::Report;
use super::timeline::{Timeline, WIDTH};
use super::wording::{EvidenceRow, Field, evidence_leads, evidence_rows, heading, log_position, time_of_day};
use crate::api::FlakeDiagnosis;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    cards: Vec<Card<'a>>,
}

/// The section of the page that shows one diagnosis.
struct Card<'a> {
    item: &'a FlakeDiagnosis,
    heading: String,
    timeline: Option<Timeline>,
    /// The time, message and log position of each link in the chain of evidence.
    chain: Vec<(String, &'a str, String)>,
    evidence: Vec<EvidenceRow>,
    evidence_leads: bool,
    fields: Vec<Field>,
}

pub(super) fn render(report: &Report) -> askama::Result<String> {
    let cards = report.items.iter().map(|item| {
        let links = item.status().chain.iter();
        Card {
            item,
            heading: heading(item),
            timeline: Timeline::of(item),
            chain: links
                .map(|link| (time_of_day(link), link.message.as_str(), log_position(link).unwrap_or_default()))
                .collect(),
            evidence: evidence_rows(item.status()),
            evidence_leads: evidence_leads(item.status()),
            fields: report.fields(item),
        }
    });
    Ok(escape_control_characters(&Page { report, cards: cards.collect() }.render()?))
}

/// Escapes the characters that could move a terminal's cursor or reorder text, since the template only escapes markup. Also
/// removes the blank lines that template tags leave.
pub(crate) fn escape_control_characters(page: &str) -> String {
    page.lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| crate::util::text::printable(line).into_owned() + "\n")
        .collect()
}

impl Page<'_> {
    const WIDTH: i64 = WIDTH;
}
