//! Drafts a GitHub issue for each group of failures, with the headings of Cluster API's "Flaking Test" issue form.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Triage;
use super::group::Group;
use crate::report::markdown::{self, escape};
use crate::report::{Field, reference_field};
use crate::util::text::shorten;

const MAX_TITLE_LENGTH: usize = 140;

pub(super) fn drafts(triage: &Triage) -> String {
    let not_filed: Vec<_> = triage.groups.iter().filter(|group| group.known_url.is_none()).collect();
    if not_filed.is_empty() {
        return format!("{}, so there is no issue to draft.\n", triage.headline());
    }
    not_filed.into_iter().map(|group| draft(triage, group)).collect::<Vec<_>>().join("\n---\n\n")
}

fn draft(triage: &Triage, group: &Group) -> String {
    let title = match &group.signature {
        Some(signature) if group.origin.is_none() => signature.clone(),
        _ => format!("{}: {}", group.cause, group.example.status().summary),
    };
    let mut page = format!("# Flaking test: {}\n", escape(&shorten(&title, MAX_TITLE_LENGTH)));
    write_jobs(&mut page, triage, group);
    write_tests(&mut page, group);
    page.push_str("\n### Since when has it been flaking?\n");
    markdown::write_fields(&mut page, &group.history_fields());
    page.push_str("\n### Testgrid link\n\n_No response_\n");
    write_reason(&mut page, group);
    write_anything_else(&mut page, group);
    page + "\n### Label(s) to be applied\n\n/kind flake\n"
}

fn write_jobs(page: &mut String, triage: &Triage, group: &Group) {
    page.push_str("\n### Which jobs are flaking?\n\n");
    let runs: Vec<_> = triage.runs.iter().filter(|run| group.runs.contains(&run.name)).collect();
    let jobs: BTreeSet<_> = runs.iter().filter_map(|run| run.job.as_ref()).collect();
    for job in jobs {
        let _ = writeln!(page, "- Job {}", escape(job));
    }
    for run in runs {
        let _ = match &run.url {
            Some(url) => writeln!(page, "- Run <{url}>"),
            None => writeln!(page, "- Run {}", escape(&run.name)),
        };
    }
}

fn write_tests(page: &mut String, group: &Group) {
    page.push_str("\n### Which tests are flaking?\n\n");
    for test in group.tests_with_rates() {
        let _ = writeln!(page, "- Test {}", escape(&test));
    }
    if group.tests.is_empty() {
        page.push_str("The runs have no test results.\n");
    }
}

fn write_reason(page: &mut String, group: &Group) {
    page.push_str("\n### Reason for failure (if possible)\n\n");
    let status = group.example.status();
    let confidence = match (status.confidence, group.origin) {
        (Some(confidence), Some(_)) => format!(" ({})", confidence.as_str()),
        _ => String::new(),
    };
    let _ = writeln!(page, "**{}{confidence}:** {}", escape(&group.cause), escape(&status.summary));
    let _ = writeln!(page, "\nThe evidence, from {}:", escape(&group.example_run));
    markdown::write_chain_and_evidence(page, status);
}

fn write_anything_else(page: &mut String, group: &Group) {
    page.push_str("\n### Anything else we need to know?\n");
    let status = group.example.status();
    let mut fields = vec![
        Field::new("Status", group.status_text()),
        Field::new("deflake's ID for this failure", &group.id),
        Field::new("Candidates", status.candidates.join(", ")),
        Field::new("Advice", &status.advice),
    ];
    fields.retain(|field| !field.text.is_empty());
    fields.extend(status.references.iter().map(reference_field));
    markdown::write_fields(page, &fields);
}
