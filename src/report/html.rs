//! Renders the report as a single HTML page, with no scripts and no external resources.

use askama::Template;

use super::answers::Answer;
use super::chart::{Layout, view_classes};
use super::wording::{Field, chain_to_show, evidence_leads, evidence_rows, heading, time_of_day};
use super::{Excerpt, Excerpts, Report};
use crate::api::{FlakeDiagnosis, Link, LogRef, Status, TEST_KIND};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    answers: Vec<Answer<'a>>,
    chart: Option<Layout>,
    cards: Vec<Card<'a>>,
}

/// The section of the page that shows one diagnosis.
struct Card<'a> {
    item: &'a FlakeDiagnosis,
    heading: String,
    /// The classes of the chart's views that show this diagnosis.
    views: String,
    rows: Vec<Row<'a>>,
    fields: Vec<Field>,
}

/// A link of a chain, or an item of evidence.
pub(crate) struct Row<'a> {
    /// A link's number, or an item's kind.
    pub label: String,
    /// The CSS class of the label.
    pub role: &'static str,
    pub time: String,
    pub message: String,
    pub log: Option<LogRef>,
    pub excerpt: Option<&'a Excerpt>,
}

/// The chain and the evidence, in the order in which the text report shows them.
pub(crate) fn rows<'a>(status: &Status, excerpts: Option<&'a Excerpts>) -> Vec<Row<'a>> {
    let row = |label, role, time, message, log: Option<LogRef>| {
        let excerpt = log.as_ref().and_then(|log| excerpts?.get(log));
        Row { label, role, time, message, log, excerpt }
    };
    let of_link = |(number, link): (usize, Link)| {
        let role = role_in_chain(status, &link, number == 1);
        row(number.to_string(), role, time_of_day(&link), link.message, link.log)
    };
    let chain = (1..).zip(chain_to_show(status)).map(of_link);
    let evidence =
        evidence_rows(status).into_iter().map(|item| row(item.kind.into(), "kind", item.time, item.message, item.log));
    if evidence_leads(status) { evidence.chain(chain).collect() } else { chain.chain(evidence).collect() }
}

/// The CSS class that colours a link.
fn role_in_chain(status: &Status, link: &Link, is_first: bool) -> &'static str {
    if link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND) {
        "failure"
    } else if is_first && status.origin.is_some() {
        "cause"
    } else {
        "effect"
    }
}

pub(super) fn render(report: &Report) -> askama::Result<String> {
    let answers = report.answers();
    let mut cards = Vec::new();
    for detail in report.details() {
        let item = detail.diagnosis;
        let views = view_classes(answers.iter().map(|answer| answer.diagnosis.name() == item.name()));
        let rows = rows(item.status(), Some(&report.excerpts));
        cards.push(Card { item, heading: heading(item), views, rows, fields: report.fields(&detail) });
    }
    let chart = Layout::of(report, &answers);
    Ok(escape_control_characters(&Page { report, answers, chart, cards }.render()?))
}

/// Escapes the characters that could move a terminal's cursor or reorder text, since the template only escapes markup. Also
/// removes the blank lines that template tags leave.
pub(crate) fn escape_control_characters(page: &str) -> String {
    page.lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| crate::util::text::printable(line).into_owned() + "\n")
        .collect()
}
