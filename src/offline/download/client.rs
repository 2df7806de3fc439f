//! GET with deadlines and the retries that Google advises: 408, 429, 5xx, timeouts and disconnects.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, RETRY_AFTER, USER_AGENT};
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::body::Body;
use super::connect::{Connector, connector};
use super::{Error, Location, Result, random};
use crate::util::text::root_error;

/// Requests under way at once, over all runs.
pub(super) const PARALLEL: usize = 16;
const LONGEST_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub attempts: u32,
    /// Doubles with each retry.
    pub first_wait: Duration,
    /// For an answer to begin, and for each read of its body.
    pub stall: Duration,
    pub object_bytes: u64,
    /// Over all pages.
    pub listing_bytes: u64,
    pub listing_pages: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempts: 7,
            first_wait: Duration::from_millis(100),
            stall: Duration::from_secs(30),
            object_bytes: 4 << 30,
            listing_bytes: 128 << 20,
            listing_pages: 10_000,
        }
    }
}

/// How one attempt went wrong.
pub(super) enum Failure {
    Passing { cause: String, retry_after: Option<Duration> },
    Final(Error),
}

pub(super) type Attempt<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn passing(cause: impl Into<String>) -> Self {
        Self::Passing { cause: cause.into(), retry_after: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub(super) struct Client {
    pub limits: Limits,
    http: legacy::Client<HttpsConnector<Connector>, Empty<Bytes>>,
    no_https: Option<Error>,
    slots: Semaphore,
}

impl Client {
    pub fn new(limits: Limits) -> Result<Self> {
        let (connector, no_https) = connector()?;
        let http = legacy::Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self { limits, http, no_https, slots: Semaphore::new(PARALLEL) })
    }

    /// Gives a body of at most `limit` bytes to `read`, and starts over if either fails in a way that may pass.
    pub async fn get<'a, T, F: Future<Output = Attempt<T>>>(
        &self,
        at: &'a Location,
        url: &str,
        limit: u64,
        read: impl Fn(Body<'a>) -> F,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let attempt = async {
                let _slot = self.slots.acquire().await;
                read(self.open(at, url, limit).await?).await
            };
            let (cause, retry_after) = match attempt.await {
                Ok(value) => return Ok(value),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing { cause, retry_after }) => (cause, retry_after),
            };
            if attempts >= self.limits.attempts {
                return Err(Error::Unavailable { at: at.to_string(), attempts, cause });
            }
            tracing::debug!(%at, attempts, cause, "retrying");
            // Jitter keeps requests that were refused together from coming back together.
            let percent = 100 + u32::try_from(random() % 50).unwrap_or_default();
            let back_off = self.limits.first_wait * 2u32.pow(attempts - 1) * percent / 100;
            sleep(back_off.max(retry_after.unwrap_or_default()).min(LONGEST_WAIT)).await;
        }
    }

    async fn open<'a>(&self, at: &'a Location, url: &str, limit: u64) -> Attempt<Body<'a>> {
        if let Some(error) = self.no_https.as_ref().filter(|_| url.starts_with("https:")) {
            return Err(error.clone().into());
        }
        let request = Request::get(url)
            .header(USER_AGENT, concat!("deflake/", env!("CARGO_PKG_VERSION")))
            // Prow may store logs with gzip. Without this the server would send them unpacked, many times larger.
            .header(ACCEPT_ENCODING, "gzip")
            .body(Empty::new())
            .map_err(|error| Error::unreadable(at, error))?;
        let response = timeout(self.limits.stall, self.http.request(request))
            .await
            .map_err(|_| Failure::passing("the server did not answer in time"))?
            .map_err(|error| Failure::passing(root_error(&error)))?;
        judge(at, &response)?;
        Ok(Body::new(at, response, limit, self.limits.stall)?)
    }
}

fn judge(at: &Location, response: &Response<Incoming>) -> Attempt<()> {
    let cause = || format!("the server answered {}", response.status());
    Err(match response.status().as_u16() {
        200 => return Ok(()),
        401 | 403 => Error::Denied(at.to_string()).into(),
        404 => Error::Missing(at.to_string()).into(),
        408 | 429 | 500..600 => {
            let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let retry_after = header.and_then(|value| retry_after(value, Timestamp::now()));
            Failure::Passing { cause: cause(), retry_after }
        }
        // Redirects too: the API needs none, so one comes from something in between, and may lead anywhere.
        _ => Error::unreadable(at, cause()).into(),
    })
}

/// The header holds seconds or a date.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::parse(value).ok()?.timestamp().duration_since(now).try_into().ok();
    value.parse().ok().map(Duration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |value| retry_after(value, "2026-01-01T00:00:00Z".parse().unwrap()).map(|wait| wait.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Thu, 01 Jan 2026 00:00:09 GMT"), Some(9));
        assert_eq!((seconds("Wed, 31 Dec 2025 00:00:00 GMT"), seconds("soon")), (None, None));
    }
}
