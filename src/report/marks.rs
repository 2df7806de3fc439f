//! The marks around what deflake prints into a job's log, by which it knows its own words when it reads that log.

/// Starts each message, and the report of `deflake run`.
pub(crate) const MESSAGE: &str = "deflake: ";
/// Starts a text report.
pub(crate) const VERDICT: &str = "Verdict: ";
/// Ends a warning that does not keep `deflake run` from starting the command.
pub(crate) const ONLY_A_WARNING: &str = "The command runs anyway.";
