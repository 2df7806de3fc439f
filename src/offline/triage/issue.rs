//! A draft for each group, with the headings of Cluster API's form for a flaking test.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Group, Triage};
use crate::report::markdown::{self, escape};
use crate::report::{Field, see};
use crate::util::text::{count, shorten};

pub(super) fn drafts(triage: &Triage) -> String {
    if triage.groups.is_empty() {
        return format!("{}, so there is no issue to draft.\n", triage.verdict());
    }
    triage.groups.iter().map(|group| draft(triage, group)).collect::<Vec<_>>().join("\n---\n\n")
}

fn draft(triage: &Triage, group: &Group) -> String {
    let status = group.example.status();
    let runs: Vec<_> = triage.runs.iter().filter(|run| group.runs.contains(&run.name)).collect();
    let title = group.signature.as_ref().map_or_else(|| format!("{}: {}", group.cause, status.summary), Clone::clone);
    let mut page = format!("# Flaking test: {}\n\n### Which jobs are flaking?\n\n", escape(&shorten(&title, 140)));

    for job in runs.iter().filter_map(|run| run.job.as_ref()).collect::<BTreeSet<_>>() {
        let _ = writeln!(page, "- Job {}", escape(job));
    }
    for run in &runs {
        let _ =
            writeln!(page, "- Run {}", run.url.as_ref().map_or_else(|| escape(&run.name), |url| format!("<{url}>")));
    }
    page.push_str("\n### Which tests are flaking?\n\n");
    for test in &group.tests {
        let _ = writeln!(page, "- Test {}", escape(test));
    }
    if group.tests.is_empty() {
        page.push_str("The runs have no test results.\n");
    }
    let span = group.first_seen.zip(group.last_seen).map(|(first, last)| {
        format!(" The first was at {} UTC, and the last at {} UTC.", first.strftime("%F %R"), last.strftime("%F %R"))
    });
    let (hit, all) = (group.runs.len(), count(triage.runs.len(), "run"));
    let _ = writeln!(
        page,
        "\n### Since when has it been flaking?\n\nIt is in {hit} of the {all} looked at.{}",
        span.unwrap_or_default()
    );
    page.push_str("\n### Testgrid link\n\n_No response_\n\n### Reason for failure (if possible)\n\n");

    let grade =
        status.confidence.filter(|_| group.origin.is_some()).map(|confidence| format!(" ({})", confidence.as_str()));
    let _ = writeln!(page, "**{}{}:** {}", escape(&group.cause), grade.unwrap_or_default(), escape(&status.summary));
    let _ = writeln!(page, "\nThe evidence, from {}:", escape(&group.example_run));
    markdown::chain(&mut page, &status.chain);

    page.push_str("\n### Anything else we need to know?\n");
    let notes =
        [("Status", group.standing()), ("Candidates", status.candidates.join(", ")), ("Advice", status.advice.clone())];
    let notes =
        notes.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| Field { label, text, url: None });
    markdown::fields(&mut page, &notes.chain(status.references.iter().map(see)).collect::<Vec<_>>());
    page + "\n### Label(s) to be applied\n\n/kind flake\n"
}
