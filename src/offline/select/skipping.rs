//! Leaves out the files of a local run that belong to tests that passed. They are most of a run, and explain no failure.

use std::fs::File;
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use rayon::prelude::*;

use super::run::read_evidence;
use super::selection::{Selection, is_always_needed};
use super::{Progress, RunError};
use crate::offline::parse::{ArtifactPath, FileKind, Input, is_beside_the_clusters, may_contain};
use crate::rules::{RuleSet, literals_of_defects};

/// A panic or a data race is a failure in any test's logs. Searching for one is many times faster than reading the log.
/// The library uses SIMD only for leftmost matches.
static DEFECT: LazyLock<Option<AhoCorasick>> =
    LazyLock::new(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(literals_of_defects()).ok());

/// Returns how many files it has taken out. Several runs, and a run whose results do not say how it went, are read whole.
pub(super) async fn skip_passed_tests(
    inputs: &mut Vec<Input>,
    rules: &Arc<RuleSet>,
    progress: &Progress,
) -> Result<usize, RunError> {
    let is_of_a_cluster = |input: &Input| ArtifactPath::of(&input.name).cluster.is_some();
    if !inputs.iter().any(is_of_a_cluster) {
        return Ok(0);
    }
    let results: Vec<_> = inputs
        .iter()
        .filter(|input| is_beside_the_clusters(&input.name) && !input.name.ends_with("timeline.jsonl"))
        .cloned()
        .collect();
    let runs = read_evidence(results.into(), Vec::new(), rules.clone(), progress).await?;
    let [(_, results)] = &runs[..] else { return Ok(0) };
    if !results.tests_account_for_the_run() {
        return Ok(0);
    }
    let selection = Selection::new(results, inputs.iter().map(|input| input.name.as_str()));
    let is_needed = |input: &Input| {
        let path = ArtifactPath::of(&input.name);
        let may_show_a_defect = || {
            let file = input.file.as_ref().and_then(|file| File::open(file).ok());
            file.zip(DEFECT.as_ref()).is_none_or(|(file, literals)| may_contain(file, literals))
        };
        path.cluster.is_none()
            || path.file_kind == FileKind::Skipped
            || is_always_needed(&input.name)
            || selection.needs(&input.name)
            || (path.kind.is_none() && may_show_a_defect())
    };
    let needed: Vec<_> = inputs.par_iter().filter(|input| is_needed(input)).cloned().collect();
    Ok(std::mem::replace(inputs, needed).len() - inputs.len())
}
