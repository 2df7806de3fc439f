//! Parses the headers that most lines of a run's logs start with: klog's, journald's and the container runtime's. Their fields are at
//! fixed places, and splitting a line there is several times as fast as a regular expression with groups.

use jiff::Timestamp;

use super::time::yearless;

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

fn number(digits: &str) -> Option<i8> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

/// jiff also accepts shorter forms, such as `05`, which no log uses.
fn has_seconds(time: &str) -> bool {
    matches!(time.as_bytes(), [_, _, b':', _, _, b':', _, _, ..])
}

/// The time in `I0304 05:06:07.000000 ...`.
pub(super) fn klog_time(text: &str) -> Option<Timestamp> {
    let (month, rest) = text.strip_prefix(['I', 'W', 'E', 'F'])?.split_at_checked(2)?;
    let (day, rest) = rest.split_at_checked(2)?;
    let (time, _) = rest.strip_prefix(' ')?.split_once(' ')?;
    (has_seconds(time) && time.contains('.')).then(|| yearless(number(month)?, number(day)?, time))?
}

/// The time in `2026-03-04T05:06:07.000000000Z ...`, and the text after it.
pub(super) fn leading_utc_time(text: &str) -> Option<(Timestamp, &str)> {
    let (time, rest) = text.split_once(' ')?;
    let (_, time_of_day) = time.strip_suffix('Z')?.split_at_checked("2026-03-04T".len())?;
    has_seconds(time_of_day).then(|| Some((time.parse().ok()?, rest)))?
}

/// `Mar  4 05:06:07 HOST PROGRAM[PID]: MESSAGE`, in which the seconds may have a fraction.
pub(super) struct JournalHeader<'a> {
    pub time: Timestamp,
    pub host: &'a str,
    pub message: &'a str,
}

impl<'a> JournalHeader<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = text.split_at_checked(3)?;
        let (_, month) = MONTHS.into_iter().zip(1..).find(|(known, _)| *known == name)?;
        let mut fields = rest.strip_prefix(' ')?.trim_start_matches(' ').splitn(5, ' ');
        let [day, time, host, program, message] = std::array::from_fn(|_| fields.next());
        if !has_seconds(time?) || host?.is_empty() || !program?.ends_with(':') {
            return None;
        }
        Some(Self { time: yearless(month, number(day?)?, time?)?, host: host?, message: message? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_that_starts_like_a_header_has_none() {
        for text in ["Mar 4 05 n1 kubelet: a", "May 4 05:06:07 be with you", "Mar 4 05:06:07 n1 kubelet:", "Maré"] {
            assert!(JournalHeader::parse(text).is_none(), "{text}");
        }
        for text in ["I0304 05:06:07 a", "I1340 05:06:07.0 a", "E+3+4 05:06:07.0 a", "Fé304 05:06:07.0 a"] {
            assert_eq!(klog_time(text), None, "{text}");
        }
        assert_eq!(leading_utc_time("2026-03-04T05Z a"), None);
    }
}
