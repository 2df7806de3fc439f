//! The report as one page that needs no script and loads nothing.

use askama::Template;

use super::Report;
use super::timeline::{Timeline, WIDTH};
use super::wording::{Field, clock, heading, place};
use crate::api::FlakeDiagnosis;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    cards: Vec<Card<'a>>,
}

struct Card<'a> {
    item: &'a FlakeDiagnosis,
    heading: String,
    timeline: Option<Timeline>,
    /// Each link's time, message and place.
    chain: Vec<(String, &'a str, String)>,
    fields: Vec<Field>,
}

pub(super) fn render(report: &Report) -> askama::Result<String> {
    let cards = report.items.iter().map(|item| {
        let links = item.status().chain.iter();
        Card {
            item,
            heading: heading(item),
            timeline: Timeline::of(item),
            chain: links.map(|link| (clock(link), link.message.as_str(), place(link).unwrap_or_default())).collect(),
            fields: report.fields(item),
        }
    });
    Ok(finish(&Page { report, cards: cards.collect() }.render()?))
}

/// The template escapes markup. This escapes what could move a cursor or reorder text.
pub(crate) fn finish(page: &str) -> String {
    page.lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| crate::util::text::printable(line).into_owned() + "\n")
        .collect()
}

impl Page<'_> {
    const WIDTH: i64 = WIDTH;
}
