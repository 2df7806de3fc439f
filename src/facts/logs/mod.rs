//! Reads the text of logs, for a finished run's files and for the logs that the controller fetches from a stalled cluster.

mod ending;
mod entry;
mod errors;
mod line;
mod masking;
mod message;
mod repeats;
mod services;
mod time;

pub(crate) use self::ending::LogEnding;
pub(crate) use self::errors::{ErrorCollector, ErrorLog, Exit, LoggedError};
pub(crate) use self::line::{Line, Mentions, strip_ci_prefixes};
pub(crate) use self::masking::{ending, error_signature, mask, template};
pub(crate) use self::message::{decisive_line, failure_rank, last_error_line, status_code};
pub(crate) use self::repeats::{MAX_PAUSE, Repeats, time_between};
pub(crate) use self::time::{complete_date, dated, dateless, ginkgo_time, has_year, roll_over_year};
