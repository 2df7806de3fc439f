//! An error without what differs from one run to the next.

use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::{pattern, shorten};

const BLANK: &str = "_";

/// An address, a quoted word, or a run of characters that names, paths and numbers are made of.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\w+://\S+|\[[0-9a-f:]+\](?::\d+)?|"[^"\s]*"|[\w/@-]+(?:[.:][\w/@-]+)*"#));
static BLANKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"_(?:[ ,]+_)+"));

pub(super) fn of(error: &str) -> String {
    let blanked = WORD.replace_all(error, |word: &regex::Captures<'_>| {
        let word = &word[0];
        let varies = word.contains(|c: char| c.is_ascii_digit() || "-/.:@\"".contains(c));
        if varies && !matches!(word, "x509" | "i/o") { BLANK } else { word }.to_owned()
    });
    shorten(&BLANKS.replace_all(&blanked, BLANK), 300)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn what_went_wrong_stays() {
        assert_eq!(of("dial tcp 10.0.0.1:443: i/o timeout after 3.5s"), "dial tcp _: i/o timeout after _");
        assert_ne!(of("Timed out waiting for nodes"), of("Timed out waiting for Pods"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_numbers_and_addresses_do_not(
            name in "[a-z]{3,8}-[a-z0-9]{6}", word in "[a-z]{1,8}", number in 0.0f32..1e6, address: std::net::SocketAddrV4,
        ) {
            let error = format!("After {number}s, Get https://{address}/{name} for {word}/{word} \"{word}\" from {name}: EOF");
            prop_assert_eq!(of(&error), "After _, Get _ for _ from _: EOF");
        }
    }
}
