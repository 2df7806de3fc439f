//! Sets up logging for each kind of command.

use std::io::{IsTerminal, Write, stderr};

use tracing_subscriber::EnvFilter;

use crate::controller::publish::Folder;
use crate::util::output::Deferred;

/// Logs deflake at `level` and silences libraries, unless `DEFLAKE_LOG` holds a valid filter.
fn filter(level: &str) -> EnvFilter {
    let directives = match std::env::var("DEFLAKE_LOG") {
        Ok(directives) if EnvFilter::try_new(&directives).is_ok() => directives,
        _ => format!("off,deflake={level}"),
    };
    // At any level, kube must not log a response body that it cannot parse, which could be a Secret.
    EnvFilter::new(format!("{directives},kube_client::client=off"))
}

/// Sets up logging for `deflake controller` and `deflake agent`: text if stderr is a terminal, and JSON otherwise.
pub(super) fn for_service() {
    let writer = || Deferred(|line: &[u8]| drop(stderr().write_all(line)));
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter("info")).with_target(false).with_writer(writer);
    if stderr().is_terminal() {
        subscriber.init();
    } else {
        subscriber.json().flatten_event(true).with_span_list(false).init();
    }
}

/// Sets up logging for commands that print a result. Only warnings and errors are logged.
pub(super) fn for_command() {
    tracing_subscriber::fmt()
        .with_env_filter(filter("warn"))
        .with_target(false)
        .without_time()
        .with_ansi(false)
        .with_writer(stderr)
        .init();
}

/// Sets up logging for `deflake run`. The log goes to the results folder, because the terminal belongs to the user's command.
pub(crate) fn to_folder(folder: Option<Folder>) {
    let append = move |line: &[u8]| {
        if let Some(folder) = &folder {
            folder.append_to_log(line);
        }
    };
    let writer = move || Deferred(append.clone());
    let subscriber =
        tracing_subscriber::fmt().with_env_filter(filter("info")).with_target(false).log_internal_errors(false);
    subscriber.with_writer(writer).json().flatten_event(true).with_span_list(false).init();
}
