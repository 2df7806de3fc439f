//! Reads test results, from report files and from the console output of test runners.
//!
//! Every format is turned into a `Case`, so that a failure gets its message, step and location in the same way whichever has it.

mod case;
pub(super) mod console;
mod failure_message;
mod ginkgo_console;
pub(super) mod ginkgo_json;
mod ginkgo_timeline;
mod go_test;
mod go_test_console;
pub(super) mod go_test_json;
mod go_test_output;
mod gotestsum;
mod job_log;
pub(super) mod junit;
pub(super) mod merge;
pub(super) mod step_reports;
mod test;
pub(super) mod text_roles;

pub(super) use self::failure_message::indentation;
pub(super) use self::go_test_console::progress;
pub(crate) use self::test::{Failure, Test, TestStatus, is_suite_node};
