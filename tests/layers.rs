//! The modules under src/ import only downwards, as docs/architecture.md lists them.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;

/// Each module, and those that it may import. It may also import what they may, and `util`.
const LAYERS: [(&str, &[&str]); 13] = [
    ("util", &[]),
    ("api", &[]),
    ("facts", &["api"]),
    ("plan", &["api"]),
    ("rules", &["facts"]),
    ("guards", &["facts"]),
    ("cluster", &["facts"]),
    ("node", &["rules"]),
    ("report", &["rules"]),
    ("offline", &["report"]),
    ("controller", &["guards", "cluster", "node", "report", "plan"]),
    ("series", &["offline", "plan"]),
    ("cli", &["series", "controller"]),
];

/// Within these modules, each folder may import only the folders before it.
const FOLDERS: [(&str, &[&str]); 2] = [
    ("offline", &["download", "parse", "replay", "attribute", "select", "triage", "inspect"]),
    ("controller", &["publish", "remediate", "perturb", "admission"]),
];

/// The modules that hold no client, clock, file or runtime.
const PURE: [&str; 5] = ["api", "facts", "plan", "rules", "guards"];

/// Each source file's path below src/, and its text without its tests.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&root).min_depth(2).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() && entry.path().extension().unwrap() == "rs" && entry.file_name() != "tests.rs" {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            sources.push((entry.path().strip_prefix(&root).unwrap().display().to_string(), code.to_owned()));
        }
    }
    assert!(!sources.is_empty());
    sources
}

fn may_import(module: &str) -> BTreeSet<&'static str> {
    let (name, below) =
        LAYERS.iter().find(|(name, _)| *name == module).unwrap_or_else(|| panic!("{module} has no layer"));
    below.iter().flat_map(|lower| may_import(lower)).chain([*name, "util"]).collect()
}

/// The paths in one file that lead upwards.
fn upward_imports(path: &str, code: &str) -> Vec<String> {
    let mut parts = path.split('/');
    let (module, folder) = (parts.next().unwrap(), parts.next().unwrap());
    let allowed = may_import(module);
    let folders = FOLDERS.iter().find(|(name, _)| *name == module).map_or(&[][..], |(_, folders)| folders);
    let position = |name: &str| folders.iter().position(|folder| *folder == name);

    let mut upward = Vec::new();
    // A brace right after `crate::` would hide its modules from this test, so it counts too.
    for import in Regex::new(r"\bcrate::(\w+|\{)(?:::(\w+))?").unwrap().captures_iter(code) {
        let stays_in_order = match (position(folder), import.get(2)) {
            (Some(own), Some(inner)) if import[1] == *module => position(inner.as_str()).is_some_and(|it| it <= own),
            _ => true,
        };
        if !allowed.contains(&import[1]) || !stays_in_order {
            upward.push(format!("{path}: {}", &import[0]));
        }
    }
    upward
}

#[test]
fn no_import_runs_upward() {
    let upward: Vec<_> = sources().iter().flat_map(|(path, code)| upward_imports(path, code)).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn an_upward_import_is_noticed() {
    for (path, code, expected) in [
        ("rules/a.rs", "use crate::api::Link; use crate::util::text;", 0),
        ("rules/a.rs", "use crate::cli::Options;", 1),
        ("controller/a.rs", "crate::offline::parse::read()", 1),
        ("offline/parse/a.rs", "use crate::offline::attribute::Candidate;", 1),
        ("facts/a.rs", "use crate::{api, rules};", 1),
    ] {
        assert_eq!(upward_imports(path, code).len(), expected, "{code}");
    }
}

#[test]
fn the_core_does_no_input_or_output_and_only_the_cli_knows_clap() {
    let impure =
        Regex::new(r"tokio::|std::(fs|env|process)\b|kube::(Client|Api)\b|::now\(|util::(tasks|output)").unwrap();
    for (path, code) in sources() {
        let module = path.split('/').next().unwrap();
        assert!(!(PURE.contains(&module) && impure.is_match(&code)), "{path} has {:?}", impure.find(&code));
        assert!(module == "cli" || !code.contains("clap::"), "{path} uses clap");
    }
}
