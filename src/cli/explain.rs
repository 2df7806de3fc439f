//! Renders the documentation of causes, for `deflake explain` and for docs/causes.md.

use std::fmt::Write;

use crate::api::Reference;
use crate::rules::{CauseDescription, RuleSet};

#[derive(Debug, thiserror::Error)]
#[error("there is no cause {name:?}. {hint}")]
pub(super) struct UnknownCause {
    name: String,
    hint: String,
}

/// Describes the named cause, or lists all causes if no name is given.
pub(super) fn explain(name: Option<&str>, rules: &RuleSet) -> Result<String, UnknownCause> {
    let Some(name) = name else { return Ok(list_causes(rules)) };
    let cause = rules.cause_named(name).ok_or_else(|| unknown_cause(name, rules))?;
    let mut text = format!("{}\n\n{}\n", cause.name, cause.meaning);
    for (heading, body) in sections(&cause) {
        let _ = write!(text, "\n{heading}: {body}\n");
    }
    Ok(text)
}

fn list_causes(rules: &RuleSet) -> String {
    const ORIGIN_WIDTH: usize = "Environment".len();
    let causes = rules.causes();
    let name_width = causes.iter().map(|cause| cause.name.len()).max().unwrap_or_default();
    let mut text = String::new();
    for cause in &causes {
        let _ = writeln!(text, "{:<name_width$}  {:<ORIGIN_WIDTH$}  {}", cause.name, origin(cause), cause.meaning);
    }
    text.push_str("\nRun `deflake explain CAUSE` for the evidence, the action and the advice.\n");
    text
}

/// Builds an error that suggests the causes whose names contain `name`.
fn unknown_cause(name: &str, rules: &RuleSet) -> UnknownCause {
    let known_names = rules.causes().into_iter().map(|cause| cause.name);
    let similar: Vec<_> = known_names.filter(|known| known.to_lowercase().contains(&name.to_lowercase())).collect();
    let hint = if similar.is_empty() {
        "`deflake explain` lists them.".into()
    } else {
        format!("Did you mean {}?", similar.join(" or "))
    };
    UnknownCause { name: name.into(), hint }
}

/// Renders docs/causes.md.
pub(super) fn markdown() -> String {
    let causes = RuleSet::default().causes();
    let mut page = String::from(
        "# Causes\n\n`deflake explain CAUSE` prints the same text.\n\n| Cause | Origin | Meaning |\n| --- | --- | --- |\n",
    );
    for cause in &causes {
        let _ = writeln!(
            page,
            "| [{}](#{}) | {} | {} |",
            cause.name,
            cause.name.to_lowercase(),
            origin(cause),
            cause.meaning
        );
    }
    for cause in &causes {
        let _ = write!(page, "\n## {}\n\n{}\n\n", cause.name, cause.meaning);
        for (heading, body) in sections(cause) {
            let _ = writeln!(page, "- **{heading}:** {body}");
        }
    }
    page
}

fn origin(cause: &CauseDescription) -> String {
    cause.origin.map_or_else(|| "none".into(), |origin| origin.as_str().into())
}

/// The heading and the text of each part of a cause's documentation.
fn sections(cause: &CauseDescription) -> Vec<(&'static str, String)> {
    let mut sections = vec![
        ("Origin", origin(cause)),
        ("Evidence", cause.evidence.into()),
        ("What deflake does", cause.action.into()),
        ("What you can do", cause.advice.clone()),
    ];
    for Reference { url, fixed_in } in &cause.references {
        let link = if fixed_in.is_empty() { url.clone() } else { format!("{url} (fixed in {})", fixed_in.join(", ")) };
        sections.push(("See", link));
    }
    sections
}
