//! Takes off what has been put before a line on its way from the program that wrote it: by journald, the container runtime, kubectl, a
//! wrapper's logger or a CI system, in any combination.
//!
//! This runs on every line of every log, so it uses no regular expression, and leaves the times as text.

/// No prefix is longer than this.
const MAX_PREFIX: usize = 200;
const MONTHS: [&[u8; 3]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Prefix<'a> {
    /// A date and a time, from a CI system, the container runtime, Go's `log` package or zap. `gh run view` adds the job and the step.
    Time(&'a [u8]),
    /// `[05:06:07]` from a CI system, or the byte order mark at the start of each step of GitHub's logs.
    Undated,
    /// From v1.14, Cluster API's e2e framework starts each line of clusterctl's logs with the time of day.
    TimeOfDay(&'a [u8]),
    /// The container runtime's `stderr F`.
    Stream,
    /// `[pod/NAME/CONTAINER]`, from `kubectl logs --prefix`.
    Pod,
    /// `Mar  4 05:06:07 HOST PROGRAM[PID]:`, in which the seconds may have a fraction.
    Journal { month: i8, day: i8, time: &'a [u8], host: &'a [u8] },
}

/// Each of the line's prefixes, the outermost first, with the text that follows it.
pub(crate) fn prefixes(line: &[u8]) -> impl Iterator<Item = (Prefix<'_>, &[u8])> {
    std::iter::successors(first_prefix(line), |(_, rest)| first_prefix(rest))
}

/// The line as its program wrote it.
pub(crate) fn without_prefixes(line: &[u8]) -> &[u8] {
    prefixes(line).last().map_or(line, |(_, rest)| rest)
}

/// The same for text. Every prefix ends at the end of a character.
pub(crate) fn unprefixed(line: &str) -> &str {
    &line[line.len() - without_prefixes(line.as_bytes()).len()..]
}

/// The text after `I0304 05:06:07.000000 1 main.go:1] `. That header is no prefix, because it gives the entry's level.
pub(crate) fn without_klog_header(text: &str) -> &str {
    let has_header =
        matches!(text.as_bytes(), [b'I' | b'W' | b'E' | b'F', rest @ ..] if has_shape(rest, b"9999 99:99:99"));
    text.split_once("] ").filter(|_| has_header).map_or(text, |(_, message)| message)
}

fn first_prefix(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let by_first_byte = match line.first()? {
        b'0'..=b'9' => dated(line).or_else(|| time_of_day(line)),
        b'[' => bracketed(line),
        b's' => stream(line),
        b'A'..=b'S' => journal(line),
        0xef => line.strip_prefix(BYTE_ORDER_MARK).map(|rest| (Prefix::Undated, rest)),
        _ => None,
    };
    by_first_byte.or_else(|| job_and_step(line))
}

/// Whether the text starts like `shape`, in which 9 stands for any digit.
fn has_shape(text: &[u8], shape: &[u8]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| if *wanted == b'9' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() >= shape.len() && text.iter().zip(shape).all(fits)
}

/// The text after the space or tab that ends a prefix. An empty line has lost that space if its end was trimmed.
fn after_space(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b' ' | b'\t', rest @ ..] => Some(rest),
        [] | [b'\r' | b'\n', ..] => Some(text),
        _ => None,
    }
}

/// The length of `05:06:07`, with any fraction, at the start of the text.
fn clock_length(text: &[u8]) -> Option<usize> {
    let (_, rest) = text.split_at_checked(8).filter(|_| has_shape(text, b"99:99:99"))?;
    let digits = rest.iter().skip(1).take_while(|byte| byte.is_ascii_digit()).count();
    Some(if matches!(rest, [b'.' | b',', ..]) && digits > 0 { 8 + 1 + digits } else { 8 })
}

/// The length of an RFC 3339 time, which may have slashes in its date, a space before its time, and no zone.
fn timestamp_length(text: &[u8]) -> Option<usize> {
    const DATE: usize = "2026-03-04T".len();
    let has_date = has_shape(text, b"9999-99-99") || has_shape(text, b"9999/99/99");
    if !has_date || !matches!(text.get(DATE - 1), Some(b'T' | b' ')) {
        return None;
    }
    let end = DATE + clock_length(&text[DATE..])?;
    let zone = match &text[end..] {
        [b'Z', ..] => 1,
        [b'+' | b'-', offset @ ..] if has_shape(offset, b"99:99") => 6,
        [b'+' | b'-', offset @ ..] if has_shape(offset, b"9999") => 5,
        _ => 0,
    };
    Some(end + zone)
}

fn dated(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let (time, rest) = line.split_at(timestamp_length(line)?);
    Some((Prefix::Time(time), after_space(rest)?))
}

fn time_of_day(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let (time, rest) = line.split_at(clock_length(line).filter(|length| *length == "05:06:07.000000".len())?);
    Some((Prefix::TimeOfDay(time), after_space(rest)?))
}

fn bracketed(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let end = memchr::memchr(b']', &line[..line.len().min(MAX_PREFIX)])?;
    let (inside, rest) = (&line[1..end], &line[end + 1..]);
    let prefix = if timestamp_length(inside) == Some(inside.len()) {
        Prefix::Time(inside)
    } else if clock_length(inside) == Some(inside.len()) {
        Prefix::Undated
    } else if inside.starts_with(b"pod/") {
        Prefix::Pod
    } else {
        return None;
    };
    Some((prefix, after_space(rest.strip_prefix(b":").unwrap_or(rest))?))
}

fn stream(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    match line.strip_prefix(b"stdout ").or_else(|| line.strip_prefix(b"stderr "))? {
        [b'F' | b'P', rest @ ..] => Some((Prefix::Stream, after_space(rest)?)),
        _ => None,
    }
}

fn journal(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    let (name, rest) = line.split_first_chunk().filter(|(_, rest)| rest.starts_with(b" "))?;
    let (_, month) = MONTHS.into_iter().zip(1..).find(|(known, _)| *known == name)?;
    let mut fields = rest.trim_ascii_start().splitn(5, |byte| *byte == b' ');
    let [day, time, host, program] = [fields.next()?, fields.next()?, fields.next()?, fields.next()?];
    let day = str::from_utf8(day).ok()?.parse().ok()?;
    if clock_length(time) != Some(time.len()) || host.is_empty() || !program.trim_ascii_end().ends_with(b":") {
        return None;
    }
    Some((Prefix::Journal { month, day, time, host }, fields.next().unwrap_or(&line[line.len()..])))
}

/// `JOB<tab>STEP<tab>TIME`, from `gh run view --log`.
fn job_and_step(line: &[u8]) -> Option<(Prefix<'_>, &[u8])> {
    if line.first()?.is_ascii_whitespace() {
        return None;
    }
    let second_tab = memchr::memchr_iter(b'\t', &line[..line.len().min(MAX_PREFIX)]).nth(1)?;
    let rest = &line[second_tab + 1..];
    dated(rest.strip_prefix(BYTE_ORDER_MARK).unwrap_or(rest))
}

/// One prefix of each kind, for the tests of everything that reads lines.
#[cfg(test)]
pub(crate) const SAMPLE_PREFIXES: [&str; 9] = [
    "2031-01-02T03:04:05.1234567Z ",
    "e2e (é)\tRun tests\t\u{feff}2031-01-02T03:04:05.1234567Z ",
    "[2031-01-02 03:04:05] ",
    "[03:04:05]: ",
    "2031/01/02 03:04:05 ",
    "2031-01-02T03:04:05.000000000+01:00 stderr F ",
    "[pod/manager-5d9/manager] ",
    "Jan  2 03:04:05.000000 n1 cloud-init[7]: ",
    "03:04:05.000000 ",
];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn prose_that_starts_like_a_prefix_is_left_whole() {
        for text in [
            "Mar 4 05 n1 kubelet: a",
            "May 4 05:06:07 be with you",
            "Maré",
            "2026-03-04T05Z a",
            "2026-03-04T05:06:07Z: a",
            "[preflight] Running checks",
            "stdout Fine",
            "ok  \texample.com/p\t0.011s",
            "21:22:05 [ OK ] installing",
        ] {
            assert_eq!(unprefixed(text), text);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn prefixes_come_off_in_any_combination(
            before in prop::collection::vec(prop::sample::select(&SAMPLE_PREFIXES[..]), 0..4),
            text in r"(\t| {1,4})?(--- FAIL|E0304 05:06:07\.0 1 a\.go:1\] |é|[a-r]{0,9})",
        ) {
            let line = before.concat() + &text;
            prop_assert_eq!(unprefixed(&line), text);
        }

        #[test]
        fn any_line_keeps_its_end(line in r"([0-9:TZ\t \[\]-]|2026-03-04|05:06:07|Mar 4 |stderr F|é|.){0,20}") {
            prop_assert!(line.ends_with(unprefixed(&line)));
        }
    }
}
