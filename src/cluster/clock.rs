//! Measures how far an API server's clock is behind the local clock, from the Date header of a response.

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

const DATE_HEADER_RESOLUTION: SignedDuration = SignedDuration::from_secs(1);

/// Returns the lag of the server's clock, given the local times at which the request was sent and the response received.
///
/// The header has whole seconds, and the request took some time. If these two explain the difference, the lag is zero.
/// Otherwise the largest possible lag is returned, which makes a grace period longer and never shorter.
pub(super) fn lag(headers: &http::HeaderMap, sent: Timestamp, received: Timestamp) -> Option<SignedDuration> {
    let date = DateTimeParser::new().parse_timestamp(headers.get(http::header::DATE)?).ok()?;
    let max_lag = received.duration_since(date);
    let min_lag = sent.duration_since(date) - DATE_HEADER_RESOLUTION;
    let clocks_may_agree = (min_lag..=max_lag).contains(&SignedDuration::ZERO);
    Some(if clocks_may_agree { SignedDuration::ZERO } else { max_lag })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_counts_as_lag_and_a_slow_response_does_not() {
        let at = |time: &str| format!("2026-03-04T{time}Z").parse().unwrap();
        for (date, expected) in [("05:00:00", 0), ("05:00:04", 0), ("04:50:00", 605), ("05:10:00", -595)] {
            let header = format!("Wed, 04 Mar 2026 {date} GMT").parse().unwrap();
            let headers = http::HeaderMap::from_iter([(http::header::DATE, header)]);
            assert_eq!(lag(&headers, at("05:00:00.9"), at("05:00:05")), Some(SignedDuration::from_secs(expected)));
        }
    }
}
