//! Sends GET requests, and retries the failures that Google advises to retry: 408, 429, 5xx, timeouts and disconnects.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use reqwest::header::{ACCEPT_ENCODING, RETRY_AFTER};
use reqwest::{Response, Url};
use tokio::sync::Semaphore;

use super::body::Body;
use super::transport::Transport;
use super::{Error, Location, Result};
use crate::util::text::root_error;

/// The limit applies across all runs that are being downloaded.
pub(super) const MAX_CONCURRENT_REQUESTS: usize = 16;
/// Also caps the delay that a `Retry-After` header asks for.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub attempts: usize,
    /// The delay doubles with each further retry.
    pub first_retry_delay: Duration,
    /// How long to wait for the response headers, and for each read of the body.
    pub read_timeout: Duration,
    /// The size limit for one downloaded file, which Cloud Storage calls an object.
    pub object_bytes: u64,
    /// The size limit for all pages together of one listing of a bucket's folder.
    pub listing_bytes: u64,
    pub listing_pages: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempts: 7,
            first_retry_delay: Duration::from_millis(100),
            read_timeout: Duration::from_secs(30),
            object_bytes: 4 << 30,
            listing_bytes: 128 << 20,
            listing_pages: 10_000,
        }
    }
}

/// Why one attempt at a request failed. Only transient errors are retried.
pub(super) enum AttemptError {
    Transient { cause: String, retry_after: Option<Duration> },
    Permanent(Error),
}

pub(super) type AttemptResult<T> = std::result::Result<T, AttemptError>;

impl AttemptError {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Transient { cause: cause.into(), retry_after: None }
    }

    /// Lengthens the backoff to what the server asked for. `None` means that there is no further attempt.
    fn retry_delay(&self, backoff: Option<Duration>) -> Option<Duration> {
        match self {
            Self::Transient { retry_after, .. } => {
                Some(backoff?.max(retry_after.unwrap_or_default()).min(MAX_RETRY_DELAY))
            }
            Self::Permanent(_) => None,
        }
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

pub(super) struct Client {
    pub limits: Limits,
    transport: Transport,
    request_permits: Semaphore,
}

impl Client {
    pub fn new(limits: Limits) -> Result<Self> {
        let transport = Transport::new(limits.read_timeout)?;
        Ok(Self { limits, transport, request_permits: Semaphore::new(MAX_CONCURRENT_REQUESTS) })
    }

    /// Passes a body of at most `max_bytes` to `read_body`. A transient error in either the request or `read_body` repeats both.
    pub async fn get<'a, T, F: Future<Output = AttemptResult<T>>>(
        &self,
        location: &'a Location,
        url: &str,
        max_bytes: u64,
        read_body: impl Fn(Body<'a>) -> F,
    ) -> Result<T> {
        let attempt = || async {
            let _permit = self.request_permits.acquire().await;
            let response = self.send(location, url).await?;
            read_body(Body::new(location, response, max_bytes)?).await
        };
        let attempts = self.limits.attempts;
        // Jitter keeps requests that were rejected together from being retried together.
        let backoff = ExponentialBuilder::new()
            .with_min_delay(self.limits.first_retry_delay)
            .with_max_times(attempts - 1)
            .with_jitter();
        let result = attempt
            .retry(backoff)
            .adjust(AttemptError::retry_delay)
            .notify(|error, delay| {
                if let AttemptError::Transient { cause, .. } = error {
                    tracing::debug!(%location, ?delay, cause, "retrying a download");
                }
            })
            .await;
        result.map_err(|error| match error {
            AttemptError::Transient { cause, .. } => {
                Error::Unavailable { location: location.to_string(), attempts, cause }
            }
            AttemptError::Permanent(error) => error,
        })
    }

    async fn send(&self, location: &Location, url: &str) -> AttemptResult<Response> {
        let url = Url::parse(url).map_err(|error| Error::unreadable(location, error))?;
        // Prow may store logs with gzip. Without this header the server would send them decompressed, many times larger.
        let request = self.transport.get(url)?.header(ACCEPT_ENCODING, "gzip");
        let response = request.send().await.map_err(|error| AttemptError::transient(describe_send_error(&error)))?;
        check_status(location, &response)?;
        Ok(response)
    }
}

fn describe_send_error(error: &reqwest::Error) -> String {
    match (error.is_timeout(), error.is_connect()) {
        (true, true) => "connecting timed out".into(),
        (true, false) => "the server did not answer in time".into(),
        (false, _) => root_error(error),
    }
}

fn check_status(location: &Location, response: &Response) -> AttemptResult<()> {
    let cause = || format!("the server answered {}", response.status());
    match response.status().as_u16() {
        200 => Ok(()),
        401 | 403 => Err(Error::Denied(location.to_string()).into()),
        404 => Err(Error::Missing(location.to_string()).into()),
        408 | 429 | 500..600 => {
            let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let retry_after = header.and_then(|value| parse_retry_after(value, Timestamp::now()));
            Err(AttemptError::Transient { cause: cause(), retry_after })
        }
        // This includes redirects, which are never followed.
        _ => Err(Error::unreadable(location, cause()).into()),
    }
}

/// The header holds either a number of seconds or a date.
fn parse_retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?;
    date.timestamp().duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let seconds = |value| parse_retry_after(value, now).map(|delay| delay.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Thu, 01 Jan 2026 00:00:09 GMT"), Some(9));
        assert_eq!(seconds("Wed, 31 Dec 2025 00:00:00 GMT"), None);
        assert_eq!(seconds("soon"), None);
    }
}
