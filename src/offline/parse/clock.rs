//! The times in logs. One with no zone is taken for UTC.

use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Stands in for a missing year until all files are read. It is a leap year, so every date exists in it.
const NO_YEAR: i16 = 1972;
/// Stands in for a missing date in the same way.
const NO_DATE: Date = date(NO_YEAR - 1, 1, 1);
const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);

fn in_utc(time: DateTime) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(time).ok()
}

/// A time from klog or journald.
pub(super) fn yearless(month: i8, day: i8, time: &str) -> Option<Timestamp> {
    in_utc(date(NO_YEAR, 1, 1).with().month(month).day(day).build().ok()?.to_datetime(time.parse::<Time>().ok()?))
}

/// A time from the e2e framework's log of clusterctl.
pub(super) fn dateless(time: &str) -> Option<Timestamp> {
    in_utc(NO_DATE.to_datetime(time.parse().ok()?))
}

/// RFC 3339, and its looser relatives.
pub(super) fn dated(text: &str) -> Option<Timestamp> {
    let text = text.replace('/', "-");
    text.parse().ok().or_else(|| in_utc(text.parse().ok()?))
}

/// Ginkgo's `02/15/25 05:08:31.699`.
pub(super) fn ginkgo(text: &str) -> Option<Timestamp> {
    in_utc(DateTime::strptime("%m/%d/%y %H:%M:%S%.f", text).ok()?)
}

pub(super) fn has_year(time: &Timestamp) -> bool {
    TimeZone::UTC.to_datetime(*time).year() > NO_YEAR + 1
}

/// A log's next time. With no year, January follows December.
pub(super) fn after(previous: Option<Timestamp>, time: Timestamp) -> Timestamp {
    let is_next_year = !has_year(&time)
        && previous.is_some_and(|previous| !has_year(&previous) && previous.duration_since(time) > HALF_A_YEAR);
    let next_year = || in_utc(TimeZone::UTC.to_datetime(time).with().year(NO_YEAR + 1).build().ok()?);
    is_next_year.then(next_year).flatten().unwrap_or(time)
}

/// Supplies a missing year, or a missing date.
pub(super) fn settle(time: Timestamp, anchor: Option<Timestamp>, today: Timestamp) -> Timestamp {
    if has_year(&time) {
        return time;
    }
    let civil = TimeZone::UTC.to_datetime(time);
    let day = TimeZone::UTC.to_datetime(anchor.unwrap_or(today)).date();
    let dates: Vec<_> = if civil.date() == NO_DATE {
        vec![day.yesterday(), Ok(day), day.tomorrow()]
    } else {
        (day.year() - 4..=day.year().saturating_add(1)).map(|year| civil.date().with().year(year).build()).collect()
    };
    let options = dates.into_iter().filter_map(|date| in_utc(date.ok()?.to_datetime(civil.time())));
    let chosen = match anchor {
        Some(anchor) => options.min_by_key(|option| option.duration_since(anchor).abs()),
        // A log's clock may be a few zones ahead.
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
        let eve = yearless(12, 31, "23:59:58.5").unwrap();
        assert_eq!(settle(eve, Some(at("2025-01-01T00:03:00Z")), today), at("2024-12-31T23:59:58.5Z"));
        assert_eq!(settle(eve, None, today), at("2026-12-31T23:59:58.5Z"));
        assert_eq!(settle(yearless(2, 29, "01:00:00").unwrap(), None, today), at("2024-02-29T01:00:00Z"));
        assert_eq!(after(Some(eve), yearless(1, 1, "00:00:00.5").unwrap()).duration_since(eve).as_secs(), 2);
        assert_eq!(yearless(2, 30, "01:00:00"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_time_within_days_of_the_anchor_is_restored(second in 1_500_000_000i64..2_000_000_000, offset in -900_000i64..900_000) {
            let (time, anchor) = (Timestamp::from_second(second).unwrap(), Timestamp::from_second(second + offset).unwrap());
            let civil = TimeZone::UTC.to_datetime(time);
            let logged = yearless(civil.month(), civil.day(), &civil.time().to_string()).unwrap();
            prop_assert_eq!(settle(logged, Some(anchor), Timestamp::UNIX_EPOCH), time);
        }
    }
}
