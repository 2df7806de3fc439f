//! Sets up the log.

use std::io::{IsTerminal, Write, stderr};

use tracing_subscriber::EnvFilter;

use crate::controller::publish::Folder;
use crate::util::output::Deferred;

/// `DEFLAKE_LOG` overrides the level. Libraries stay silent by default.
fn filter(level: &str) -> EnvFilter {
    let chosen = std::env::var("DEFLAKE_LOG").ok().filter(|directives| EnvFilter::try_new(directives).is_ok());
    let directives = chosen.unwrap_or_else(|| format!("off,deflake={level}"));
    // At any level, kube must not log a response body that it cannot parse, which could be a Secret.
    EnvFilter::new(format!("{directives},kube_client::client=off"))
}

/// For commands that keep running: JSON, unless a person is watching.
pub(super) fn for_service() {
    let writer = || Deferred(|line: &[u8]| drop(stderr().write_all(line)));
    let log = tracing_subscriber::fmt().with_env_filter(filter("info")).with_target(false).with_writer(writer);
    if stderr().is_terminal() { log.init() } else { log.json().flatten_event(true).with_span_list(false).init() }
}

/// For commands that print a result: warnings only.
pub(super) fn for_command() {
    tracing_subscriber::fmt()
        .with_env_filter(filter("warn"))
        .with_target(false)
        .without_time()
        .with_ansi(false)
        .with_writer(stderr)
        .init();
}

/// For `run`, whose terminal belongs to the command.
pub(crate) fn to_folder(folder: Option<Folder>) {
    let append = move |line: &[u8]| folder.iter().for_each(|folder| folder.append_to_log(line));
    let writer = move || Deferred(append.clone());
    let log = tracing_subscriber::fmt().with_env_filter(filter("info")).with_target(false).log_internal_errors(false);
    log.with_writer(writer).json().flatten_event(true).with_span_list(false).init();
}
