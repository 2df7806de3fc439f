//! Compares an API server's clock with ours, by the Date header of its answers.

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// How far the server's clock is behind ours, judging by an answer that was asked for and received at these times.
///
/// The header has whole seconds, and the answer took some time. Within those bounds the clocks are taken to agree. Otherwise the lag
/// errs on the high side, which makes a grace period longer and never shorter.
pub(super) fn lag(headers: &http::HeaderMap, asked: Timestamp, received: Timestamp) -> Option<SignedDuration> {
    let date = DateTimeParser::new().parse_timestamp(headers.get(http::header::DATE)?).ok()?;
    let most = received.duration_since(date);
    let least = asked.duration_since(date) - SignedDuration::from_secs(1);
    Some(if (least..=most).contains(&SignedDuration::ZERO) { SignedDuration::ZERO } else { most })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_no_lag_and_a_wrong_clock_is() {
        let at = |time: &str| format!("2026-03-04T{time}Z").parse().unwrap();
        for (date, expected) in [("05:00:00", 0), ("05:00:04", 0), ("04:50:00", 605), ("05:10:00", -595)] {
            let header = format!("Wed, 04 Mar 2026 {date} GMT").parse().unwrap();
            let headers = http::HeaderMap::from_iter([(http::header::DATE, header)]);
            assert_eq!(lag(&headers, at("05:00:00.9"), at("05:00:05")), Some(SignedDuration::from_secs(expected)));
        }
    }
}
