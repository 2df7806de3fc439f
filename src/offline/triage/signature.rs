//! Normalizes an error message by replacing names, numbers and addresses, so that the same error matches across runs.
//!
//! The result is the error's signature. `deflake triage` groups the failures that have no known cause by it.

use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::{pattern, shorten};

const PLACEHOLDER: &str = "_";
const MAX_LENGTH: usize = 300;

/// Matches a URL, an IPv6 address, a quoted word, or a sequence of the characters that names, paths and numbers are made of.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\w+://\S+|\[[0-9a-f:]+\](?::\d+)?|"[^"\s]*"|[\w/@-]+(?:[.:][\w/@-]+)*"#));
static ADJACENT_PLACEHOLDERS: LazyLock<Regex> = LazyLock::new(|| pattern(r"_(?:[ ,]+_)+"));

pub(super) fn of(error: &str) -> String {
    let normalized = TOKEN.replace_all(error, |captures: &regex::Captures<'_>| {
        let token = &captures[0];
        if varies_between_runs(token) { PLACEHOLDER.to_owned() } else { token.to_owned() }
    });
    shorten(&ADJACENT_PLACEHOLDERS.replace_all(&normalized, PLACEHOLDER), MAX_LENGTH)
}

fn varies_between_runs(token: &str) -> bool {
    // These two look like a name and a path, but they say what kind of error occurred.
    if matches!(token, "x509" | "i/o") {
        return false;
    }
    token.contains(|c: char| c.is_ascii_digit() || "-/.:@\"".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_description_of_the_error_is_kept() {
        assert_eq!(of("dial tcp 10.0.0.1:443: i/o timeout after 3.5s"), "dial tcp _: i/o timeout after _");
        assert_ne!(of("Timed out waiting for nodes"), of("Timed out waiting for Pods"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_numbers_and_addresses_are_replaced(
            name in "[a-z]{3,8}-[a-z0-9]{6}", word in "[a-z]{1,8}", number in 0.0f32..1e6, address: std::net::SocketAddrV4,
        ) {
            let error = format!("After {number}s, Get https://{address}/{name} for {word}/{word} \"{word}\" from {name}: EOF");
            prop_assert_eq!(of(&error), "After _, Get _ for _ from _: EOF");
        }
    }
}
