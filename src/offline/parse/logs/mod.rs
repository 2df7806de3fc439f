//! What is kept of a log: its pattern matches, its events, its stack traces and its end.

pub(super) mod docker_events;
pub(super) mod duplicates;
pub(super) mod log;
pub(super) mod log_context;
pub(super) mod log_event;
pub(super) mod output_tail;
mod own_output;
pub(super) mod readiness;
pub(super) mod stack_trace;
