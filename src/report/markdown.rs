//! Renders the report as Markdown, for a GitHub Actions job summary.

use std::fmt::Write;

use super::Report;
use super::wording::{
    EvidenceRow, Field, chain_to_show, evidence_leads, evidence_rows, heading, log_position, time_of_day,
};
use crate::api::{Link, Status};
use crate::util::text::printable;

/// GitHub drops a summary of over 1 MiB.
const MAX_BYTES: usize = 900 << 10;
/// An invisible character. After `@` or `#`, it keeps GitHub from notifying a user or linking to an issue.
const WORD_JOINER: char = '\u{2060}';

/// Escapes Markdown and HTML syntax. The result is safe anywhere on a line except at its start.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '@' | '#' => escaped.extend([c, WORD_JOINER]),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

pub(crate) fn write_chain_and_evidence(page: &mut String, status: &Status) {
    if evidence_leads(status) {
        write_evidence(page, status);
        write_chain(page, &chain_to_show(status));
    } else {
        write_chain(page, &status.chain);
        write_evidence(page, status);
    }
}

fn write_chain(page: &mut String, chain: &[Link]) {
    if !chain.is_empty() {
        page.push_str("\n| | Time | What happened | Where |\n| --- | --- | --- | --- |\n");
    }
    for (number, link) in (1..).zip(chain) {
        let source = escape(&log_position(link).unwrap_or_default());
        let _ = writeln!(page, "| {number} | {} | {} | {source} |", time_of_day(link), escape(&link.message));
    }
}

fn write_evidence(page: &mut String, status: &Status) {
    let rows = evidence_rows(status);
    if !rows.is_empty() {
        page.push_str("\n| Evidence | Time | What was seen | Where |\n| --- | --- | --- | --- |\n");
    }
    for EvidenceRow { kind, time, message, position, .. } in rows {
        let _ =
            writeln!(page, "| {kind} | {time} | {} | {} |", escape(&message), escape(&position.unwrap_or_default()));
    }
}

pub(crate) fn write_fields(page: &mut String, fields: &[Field]) {
    page.push('\n');
    for Field { label, text, url } in fields {
        if let Some(url) = url
            && let Some(after_url) = text.strip_prefix(url)
        {
            let _ = writeln!(page, "- **{label}:** <{url}>{}", escape(after_url));
        } else {
            let _ = writeln!(page, "- **{label}:** {}", escape(text));
        }
    }
}

pub(super) fn render(report: &Report) -> String {
    let mut page = format!("## deflake: {}\n", escape(&report.headline()));
    for (shown, item) in report.items.iter().enumerate() {
        if page.len() > MAX_BYTES {
            let _ = writeln!(page, "\nThe other formats have {} more.", report.items.len() - shown);
            break;
        }
        let cause = escape(&item.spec.cause);
        let summary = escape(&item.status().summary);
        let _ = writeln!(page, "\n### {cause}{}\n\n**Summary:** {summary}", escape(&heading(item)));
        write_chain_and_evidence(&mut page, item.status());
        write_fields(&mut page, &report.fields(item));
    }
    for Field { label, text, .. } in report.notes() {
        let _ = writeln!(page, "\n**{label}:** {}", escape(&text));
    }
    let _ = writeln!(page, "\n{}", escape(&report.coverage_line()));
    let gaps: Vec<_> = report.gaps().into_iter().map(|text| Field::new("Gap", text)).collect();
    if !gaps.is_empty() {
        write_fields(&mut page, &gaps);
    }
    page
}
