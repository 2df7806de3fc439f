//! Fetches no more of a run than it takes to explain its failures.

use std::sync::Arc;

use super::selection::{Need, Selection};
use super::{GatherError, Progress, Run, conclude, read};
use crate::offline::download::{Location, Object, Storage};
use crate::offline::parse::{Evidence, Input};
use crate::rules::RuleSet;

/// A run whose files are fetched in rounds.
struct Fetch<'a> {
    storage: &'a Storage,
    run: &'a Location,
    rules: &'a Arc<RuleSet>,
    progress: &'a Progress,
    waiting: Vec<Object>,
    inputs: Vec<Input>,
    gaps: Vec<String>,
}

impl Fetch<'_> {
    /// Fetches the files that are wanted now, and reads all that it has. A failure among `vital` files fails the run.
    async fn round(&mut self, is_wanted: impl Fn(&str) -> bool, vital: bool) -> Result<Evidence, GatherError> {
        let wanted: Vec<_> = self.waiting.extract_if(.., |object| is_wanted(&object.path)).collect();
        let bar = self.progress.fetching(&self.run.to_string(), wanted.iter().map(|object| object.size).sum());
        let copies = self.storage.fetch(self.run, &wanted, &|bytes| bar.inc(bytes)).await;
        drop(bar);
        for (object, copy) in wanted.iter().zip(copies) {
            match copy {
                Ok(file) => self.inputs.push(Input::copy_of(&object.path, file)),
                Err(error) if vital => return Err(error.into()),
                Err(error) => self.gaps.push(error.to_string()),
            }
        }
        let mut evidence = Evidence { not_fetched: self.waiting.len(), ..Evidence::default() };
        for (_, part) in read(self.inputs.clone(), self.gaps.clone(), self.rules.clone(), self.progress).await? {
            evidence.merge(part);
        }
        Ok(evidence)
    }
}

pub(super) async fn examine(
    storage: &Storage,
    run: &Location,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<Run, GatherError> {
    let (name, waiting) = (run.to_string(), storage.list(run).await?);
    let mut fetch = Fetch { storage, run, rules, progress, waiting, inputs: Vec::new(), gaps: Vec::new() };
    let results = fetch.round(Selection::is_result, true).await?;
    let Some(selection) = Selection::new(&results, fetch.waiting.iter().map(|object| object.path.as_str())) else {
        return conclude(&name, results, rules);
    };
    let near = conclude(&name, fetch.round(|path| selection.need(path) == Need::First, false).await?, rules);
    if near.as_ref().is_ok_and(|run| run.report.explains_everything()) {
        return near;
    }
    conclude(&name, fetch.round(|path| selection.need(path) == Need::IfUnexplained, false).await?, rules)
}
