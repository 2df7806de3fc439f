//! Parses the timestamps in logs, and fills in a missing year or date. A timestamp with no time zone is read as UTC.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// A placeholder for a missing year until all files are read. It is a leap year, so every date exists in it.
const NO_YEAR: i16 = 1972;
/// A placeholder for a missing date.
const NO_DATE: Date = date(NO_YEAR - 1, 1, 1);
/// February 29 exists once in this many years.
const LEAP_CYCLE: i16 = 4;
const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);

fn in_utc(time: DateTime) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(time).ok()
}

/// A time from klog or journald.
pub(crate) fn yearless(month: i8, day: i8, time: &str) -> Option<Timestamp> {
    in_utc(date(NO_YEAR, 1, 1).with().month(month).day(day).build().ok()?.to_datetime(time.parse::<Time>().ok()?))
}

/// The time in `I0304 05:06:07.000000 ...`.
pub(crate) fn klog_time(text: &str) -> Option<Timestamp> {
    let number = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?;
    let (month, rest) = text.strip_prefix(['I', 'W', 'E', 'F'])?.split_at_checked(2)?;
    let (day, rest) = rest.split_at_checked(2)?;
    let (time, _) = rest.strip_prefix(' ')?.split_once(' ')?;
    // jiff also accepts shorter forms, such as `05`, which klog never writes.
    matches!(time.as_bytes(), [_, _, b':', _, _, b':', _, _, b'.', ..])
        .then(|| yearless(number(month)?, number(day)?, time))?
}

/// A time from the e2e framework's log of clusterctl.
pub(crate) fn dateless(time: &str) -> Option<Timestamp> {
    in_utc(NO_DATE.to_datetime(time.parse().ok()?))
}

/// RFC 3339, also with slashes in the date, a space before the time, or no time zone.
pub(crate) fn dated(text: &str) -> Option<Timestamp> {
    let text = if text.contains('/') { text.replace('/', "-").into() } else { Cow::Borrowed(text) };
    text.parse().ok().or_else(|| in_utc(text.parse().ok()?))
}

/// Ginkgo's `02/15/25 05:08:31.699`.
pub(crate) fn ginkgo_time(text: &str) -> Option<Timestamp> {
    in_utc(DateTime::strptime("%m/%d/%y %H:%M:%S%.f", text).ok()?)
}

pub(crate) fn has_year(time: &Timestamp) -> bool {
    TimeZone::UTC.to_datetime(*time).year() > NO_YEAR + 1
}

/// Moves a time with no year into the next year if the log has just gone from December to January.
pub(crate) fn roll_over_year(previous: Option<Timestamp>, time: Timestamp) -> Timestamp {
    let is_next_year = !has_year(&time)
        && previous.is_some_and(|previous| !has_year(&previous) && previous.duration_since(time) > HALF_A_YEAR);
    if !is_next_year {
        return time;
    }
    let next_year = TimeZone::UTC.to_datetime(time).with().year(NO_YEAR + 1).build();
    next_year.ok().and_then(in_utc).unwrap_or(time)
}

/// Supplies a missing year or date. `anchor` is a complete time from the same run.
pub(crate) fn complete_date(time: Timestamp, anchor: Option<Timestamp>, today: Timestamp) -> Timestamp {
    if has_year(&time) {
        return time;
    }
    let civil = TimeZone::UTC.to_datetime(time);
    let day = TimeZone::UTC.to_datetime(anchor.unwrap_or(today)).date();
    let dates: Vec<_> = if civil.date() == NO_DATE {
        vec![day.yesterday(), Ok(day), day.tomorrow()]
    } else {
        (day.year() - LEAP_CYCLE..=day.year().saturating_add(1))
            .map(|year| civil.date().with().year(year).build())
            .collect()
    };
    let options = dates.into_iter().filter_map(|date| in_utc(date.ok()?.to_datetime(civil.time())));
    let chosen = match anchor {
        Some(anchor) => options.min_by_key(|option| option.duration_since(anchor).abs()),
        // A log's clock may be in a time zone that is ahead of UTC.
        None => options.filter(|option| option.duration_since(today).as_hours() < 24).max(),
    };
    chosen.unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn a_missing_year_comes_from_other_evidence_or_else_from_the_calendar() {
        let today = at("2027-01-10T00:00:00Z");
        let new_years_eve = yearless(12, 31, "23:59:58.5").unwrap();
        assert_eq!(complete_date(new_years_eve, Some(at("2025-01-01T00:03:00Z")), today), at("2024-12-31T23:59:58.5Z"));
        assert_eq!(complete_date(new_years_eve, None, today), at("2026-12-31T23:59:58.5Z"));
        assert_eq!(complete_date(yearless(2, 29, "01:00:00").unwrap(), None, today), at("2024-02-29T01:00:00Z"));
        assert_eq!(
            roll_over_year(Some(new_years_eve), yearless(1, 1, "00:00:00.5").unwrap())
                .duration_since(new_years_eve)
                .as_secs(),
            2
        );
        assert_eq!(yearless(2, 30, "01:00:00"), None);
    }

    #[test]
    fn prose_that_starts_like_a_klog_header_has_no_time() {
        for text in ["I0304 05:06:07 a", "I1340 05:06:07.0 a", "E+3+4 05:06:07.0 a", "Fé304 05:06:07.0 a"] {
            assert_eq!(klog_time(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_time_within_days_of_the_anchor_is_restored(second in 1_500_000_000i64..2_000_000_000, offset in -900_000i64..900_000) {
            let (time, anchor) = (Timestamp::from_second(second).unwrap(), Timestamp::from_second(second + offset).unwrap());
            let civil = TimeZone::UTC.to_datetime(time);
            let logged = yearless(civil.month(), civil.day(), &civil.time().to_string()).unwrap();
            prop_assert_eq!(complete_date(logged, Some(anchor), Timestamp::UNIX_EPOCH), time);
        }
    }
}
