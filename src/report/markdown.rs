//! Renders the report as Markdown, for a GitHub comment or a job summary.

use std::fmt::Write;

use super::Report;
use super::wording::{
    EvidenceRow, Field, chain_to_show, evidence_leads, evidence_rows, heading, log_position, time_of_day,
};
use crate::api::{Link, Status};
use crate::util::text::{count, printable};

/// A GitHub comment holds 65,536 characters. This leaves room for a line that says what was left out, and for a script's own.
const MAX_BYTES: usize = 64_000;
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

/// A page whose parts are added from the most to the least needed, for as long as it fits a comment.
#[derive(Default)]
pub(crate) struct Page {
    text: String,
    left_out: usize,
}

impl Page {
    pub fn add(&mut self, part: &str) {
        if self.text.len() + part.len() <= MAX_BYTES {
            self.text.push_str(part);
        } else {
            self.left_out += 1;
        }
    }

    /// Adds one line of the index. `title` and `text` are plain text.
    pub fn add_line(&mut self, title: &str, text: &str) {
        self.add(&format!("- **{}:** {}\n", escape(title.trim()), escape(text)));
    }

    /// Adds a section that the reader has to open. `title` is plain text, and `body` is Markdown.
    pub fn add_folded(&mut self, title: &str, body: &str) {
        // Markdown's escapes do not apply inside an HTML element.
        let title = quick_xml::escape::escape(printable(title)).replace('@', "@\u{2060}").replace('#', "#\u{2060}");
        let title = title.replace('[', "&#91;").replace('`', "&#96;");
        self.add(&format!("\n<details><summary>{title}</summary>\n\n{body}\n</details>\n"));
    }

    pub fn add_fields(&mut self, fields: &[Field]) {
        if !fields.is_empty() {
            let mut text = String::new();
            write_fields(&mut text, fields);
            self.add(&text);
        }
    }

    pub fn finish(mut self) -> String {
        if self.left_out > 0 {
            let _ = writeln!(
                self.text,
                "\nTo fit a comment, this leaves out {} that the other formats have.",
                count(self.left_out, "part")
            );
        }
        self.text
    }
}

pub(super) fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.add(&format!("## deflake: {}\n\n", escape(&report.headline())));
    for answer in report.answers() {
        page.add_line(&format!("{}{}", answer.title(), answer.remarks()), &answer.reason());
    }
    page.add(&format!("\n{}\n", escape(&report.coverage_line())));
    page.add_fields(
        &report
            .notes()
            .into_iter()
            .chain(report.gaps().into_iter().map(|text| Field::new("Gap", text)))
            .collect::<Vec<_>>(),
    );
    for detail in report.details() {
        let item = detail.diagnosis;
        let mut body = format!("**Summary:** {}\n", escape(&item.status().summary));
        write_chain_and_evidence(&mut body, item.status());
        write_fields(&mut body, &report.fields(&detail));
        page.add_folded(&format!("{}{}", item.spec.cause, heading(item)), &body);
    }
    page.finish()
}
