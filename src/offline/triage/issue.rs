//! Drafts a GitHub issue for each group of failures, with the headings of Cluster API's "Flaking Test" or "Failing Test" form.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Triage;
use super::group::Group;
use crate::api::{FlakeDiagnosis, ObjectRef, Origin};
use crate::facts::is_shared_namespace;
use crate::report::markdown::{self, escape};
use crate::report::{Field, spec_name};
use crate::util::text::{printable, shorten};

/// GitHub's limit is 256 characters.
const MAX_TITLE_LENGTH: usize = 250;

pub(super) fn drafts(triage: &Triage) -> String {
    let not_filed: Vec<_> =
        triage.groups.iter().chain(&triage.flaky).filter(|group| group.known_url.is_none()).collect();
    if not_filed.is_empty() {
        return format!("{}, so there is no issue to draft.\n", triage.headline());
    }
    not_filed.into_iter().map(|group| draft(triage, group)).collect::<Vec<_>>().join("\n---\n\n")
}

/// A test flakes if it also passes. With a single run to go by, only a cause in the environment shows that it would.
fn is_a_flake(triage: &Triage, group: &Group) -> bool {
    let passed_on_retry = triage.flaky.iter().any(|flaky| flaky.id == group.id);
    passed_on_retry
        || group.history.also_passes()
        || (group.history.failed == 1 && group.origin == Some(Origin::Environment))
}

/// The reason, without the names that differ from one run to the next: those of Pods, and of a test's own objects.
fn title(diagnosis: &FlakeDiagnosis) -> String {
    let status = diagnosis.status();
    let named = status.evidence.iter().filter_map(|item| item.object_ref.as_ref());
    let mut title = status.summary.trim_end_matches('.').to_owned();
    for object in named.chain([&diagnosis.spec.subject]) {
        let ObjectRef { kind, namespace, name, .. } = object;
        let article = if kind.starts_with(['A', 'E', 'I', 'O']) { "an" } else { "a" };
        let short = match (is_shared_namespace(namespace), kind.as_str()) {
            (false, _) | (true, "Node") => format!("{article} {kind}"),
            (true, "Pod") => format!("a Pod in {namespace}"),
            (true, _) => format!("{kind} {name}"),
        };
        if let Some(rest) = title.strip_prefix(&object.to_string()) {
            title = short.strip_prefix('a').map_or(short.clone(), |tail| format!("A{tail}")) + rest;
        }
        title = title.replace(&object.to_string(), &short);
    }
    shorten(&title, MAX_TITLE_LENGTH)
}

fn draft(triage: &Triage, group: &Group) -> String {
    let (verb, label) = if is_a_flake(triage, group) { ("flaking", "flake") } else { ("failing", "failing-test") };
    let mut page = format!("# {}\n\n### Which jobs are {verb}?\n\n", escape(&title(&group.example)));
    write_jobs(&mut page, triage, group);
    let _ = write!(page, "\n### Which tests are {verb}?\n\n");
    for test in group.tests_with_rates() {
        let _ = writeln!(page, "- **Test:** {}", escape(spec_name(&test)));
    }
    if group.tests.is_empty() {
        page.push_str("The failure is outside the tests.\n");
    }
    let _ = write!(page, "\n### Since when has it been {verb}?\n");
    markdown::write_fields(&mut page, &group.history_fields());
    page.push_str("\n### Testgrid link\n\n_No response_\n");
    write_reason(&mut page, group);
    write_anything_else(&mut page, group);
    page + &format!("\n### Label(s) to be applied\n\n/kind {label}\n")
}

fn write_jobs(page: &mut String, triage: &Triage, group: &Group) {
    let runs: Vec<_> = triage.runs.iter().filter(|run| group.runs.contains(&run.name)).collect();
    let jobs: BTreeSet<_> = runs.iter().filter_map(|run| run.job.as_ref()).collect();
    for job in jobs {
        let _ = writeln!(page, "- **Job:** {}", escape(job));
    }
    // A local path means nothing to the readers.
    for run in runs {
        let _ = match &run.url {
            Some(url) => writeln!(page, "- **Run:** <{url}>"),
            None => writeln!(page, "- **Run:** {}", escape(run.short_name())),
        };
    }
}

fn write_reason(page: &mut String, group: &Group) {
    page.push_str("\n### Reason for failure (if possible)\n\n");
    let status = group.example.status();
    let cause = match (status.confidence, group.origin) {
        (Some(confidence), Some(_)) => format!("{} ({})", escape(&group.cause), confidence.as_str()),
        _ => "What the run shows".into(),
    };
    let _ = writeln!(page, "**{cause}:** {}", escape(&status.summary));
    markdown::write_chain_and_evidence(page, status);
}

fn write_anything_else(page: &mut String, group: &Group) {
    page.push_str("\n### Anything else we need to know?\n");
    let status = group.example.status();
    let mut fields =
        vec![Field::new("Status", group.status_text()), Field::new("deflake's ID for this failure", &group.id)];
    // The advice for a failure with no known cause is about using deflake.
    fields.extend(group.origin.map(|_| Field::new("Advice", &status.advice)));
    fields.retain(|field| !field.text.is_empty());
    // Links to failures that are only similar are left out, because GitHub would mention the new issue in each of them.
    markdown::write_fields(page, &fields);
    if let Some(plan) = &group.plan {
        page.push_str("\nIt happened under this plan for `deflake run --perturb`:\n\n");
        // No text can end an indented code block, as it can a fenced one.
        for line in plan.lines() {
            let _ = writeln!(page, "    {}", printable(line));
        }
    }
}
