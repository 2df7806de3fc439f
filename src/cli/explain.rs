//! The causes' documentation, for `deflake explain` and for docs/causes.md.

use std::fmt::Write;

use crate::api::Reference;
use crate::rules::{CauseDescription, RuleSet};

#[derive(Debug, thiserror::Error)]
#[error("there is no cause {name:?}. {hint}")]
pub(super) struct UnknownCause {
    name: String,
    hint: String,
}

pub(super) fn explain(name: Option<&str>, rules: &RuleSet) -> Result<String, UnknownCause> {
    let Some(name) = name else {
        let causes = rules.causes();
        let width = causes.iter().map(|cause| cause.name.len()).max().unwrap_or_default();
        let rows =
            causes.iter().map(|cause| format!("{:<width$}  {:<11}  {}\n", cause.name, origin(cause), cause.meaning));
        return Ok(rows
            .chain(["\nRun `deflake explain CAUSE` for the evidence, the action and the advice.\n".into()])
            .collect());
    };
    let cause = rules.cause_named(name).ok_or_else(|| {
        let similar: Vec<_> = rules
            .causes()
            .into_iter()
            .map(|cause| cause.name)
            .filter(|known| known.to_lowercase().contains(&name.to_lowercase()))
            .collect();
        let hint = if similar.is_empty() {
            "`deflake explain` lists them.".into()
        } else {
            format!("Did you mean {}?", similar.join(" or "))
        };
        UnknownCause { name: name.into(), hint }
    })?;
    let mut text = format!("{}\n\n{}\n", cause.name, cause.meaning);
    for (heading, body) in sections(&cause) {
        let _ = write!(text, "\n{heading}: {body}\n");
    }
    Ok(text)
}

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

fn sections(cause: &CauseDescription) -> Vec<(&'static str, String)> {
    let mut sections = vec![
        ("Origin", origin(cause)),
        ("Evidence", cause.evidence.into()),
        ("What deflake does", cause.action.into()),
        ("What you can do", cause.advice.clone()),
    ];
    for Reference { url, fixed_in } in &cause.references {
        sections.push((
            "See",
            if fixed_in.is_empty() { url.clone() } else { format!("{url} (fixed in {})", fixed_in.join(", ")) },
        ));
    }
    sections
}
