//! The report for a job summary.

use std::fmt::Write;

use super::Report;
use super::wording::{Field, clock, heading, place};
use crate::api::Link;
use crate::util::text::printable;

/// GitHub drops a summary of over 1 MiB.
const MAX_BYTES: usize = 900 << 10;

/// Text that stays text, anywhere on a line but its start. The joiner keeps GitHub from notifying a name or linking a number.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '@' | '#' => escaped.extend([c, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

pub(crate) fn chain(page: &mut String, chain: &[Link]) {
    if !chain.is_empty() {
        page.push_str("\n| | Time | What happened | Where |\n| --- | --- | --- | --- |\n");
    }
    for (number, link) in (1..).zip(chain) {
        let place = escape(&place(link).unwrap_or_default());
        let _ = writeln!(page, "| {number} | {} | {} | {place} |", clock(link), escape(&link.message));
    }
}

pub(crate) fn fields(page: &mut String, fields: &[Field]) {
    page.push('\n');
    for Field { label, text, url } in fields {
        let _ = match url.as_ref().and_then(|url| Some((url, text.strip_prefix(url)?))) {
            Some((url, rest)) => writeln!(page, "- **{label}:** <{url}>{}", escape(rest)),
            None => writeln!(page, "- **{label}:** {}", escape(text)),
        };
    }
}

pub(super) fn render(report: &Report) -> String {
    let mut page = format!("## deflake: {}\n", escape(&report.verdict()));
    for (shown, item) in report.items.iter().enumerate() {
        if page.len() > MAX_BYTES {
            let _ = writeln!(page, "\nThe other formats have {} more.", report.items.len() - shown);
            break;
        }
        let (cause, summary) = (escape(&item.spec.cause), escape(&item.status().summary));
        let _ = writeln!(page, "\n### {cause}{}\n\n**Summary:** {summary}", escape(&heading(item)));
        chain(&mut page, &item.status().chain);
        fields(&mut page, &report.fields(item));
    }
    for note in report.prevented() {
        let _ = writeln!(page, "\n**Prevented:** {}", escape(note));
    }
    let _ = writeln!(page, "\n{}", escape(&report.coverage_line()));
    let gaps: Vec<_> = report.gaps().into_iter().map(|text| Field { label: "Gap", text, url: None }).collect();
    if !gaps.is_empty() {
        fields(&mut page, &gaps);
    }
    page
}
