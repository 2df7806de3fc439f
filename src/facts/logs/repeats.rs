//! Decides whether a line repeats an earlier one, or starts a new series after a pause.

use jiff::{SignedDuration, Timestamp};

/// A pause of this length ends a series of repeats. Retries back off, so a long series allows a pause of twice its own length.
pub(crate) const MAX_PAUSE: SignedDuration = SignedDuration::from_secs(60);

/// The fields in which an error or a pattern's match keeps its series.
pub(crate) struct Repeats<'a> {
    pub first: &'a mut Option<Timestamp>,
    pub last: &'a mut Option<Timestamp>,
    pub count: &'a mut usize,
}

impl Repeats<'_> {
    /// Counts one more repeat, unless it follows a pause that has ended the series. Returns whether it was counted.
    pub fn extend(self, time: Option<Timestamp>) -> bool {
        if time_between(*self.last, time) > MAX_PAUSE.max(time_between(*self.first, *self.last) * 2) {
            return false;
        }
        *self.first = self.first.or(time);
        *self.last = time.max(*self.last);
        *self.count += 1;
        true
    }
}

/// Zero if either time is not known.
pub(crate) fn time_between(earlier: Option<Timestamp>, later: Option<Timestamp>) -> SignedDuration {
    earlier.zip(later).map_or(SignedDuration::ZERO, |(earlier, later)| later.duration_since(earlier))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first and last second, and the count, of a series that is offered lines at these seconds.
    fn series(seconds: &[Option<i64>]) -> (Option<i64>, Option<i64>, usize) {
        let (mut first, mut last, mut count) = (None, None, 0);
        for second in seconds {
            let time = second.map(|second| Timestamp::from_second(second).unwrap());
            Repeats { first: &mut first, last: &mut last, count: &mut count }.extend(time);
        }
        (first.map(Timestamp::as_second), last.map(Timestamp::as_second), count)
    }

    #[test]
    fn a_pause_ends_a_series_unless_its_retries_have_backed_off_that_far() {
        assert_eq!(series(&[Some(0), Some(61)]), (Some(0), Some(0), 1));
        assert_eq!(series(&[Some(0), Some(60), Some(180), Some(541)]), (Some(0), Some(180), 3));
    }

    #[test]
    fn a_line_with_no_time_is_counted_and_hides_no_time() {
        assert_eq!(series(&[None, Some(5), None, Some(9)]), (Some(5), Some(9), 4));
    }
}
