//! Leaves the names, numbers and addresses out of a message, so that one error compares equal for any object and in any run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use regex::Regex;

use super::status_code;
use crate::facts::is_shared_namespace;
use crate::util::text::pattern;

const PLACEHOLDER: &str = "_";
/// The end of an error says what happened only if it has this many words. "no such file or directory" alone does not.
const MIN_ENDING_WORDS: usize = 6;
/// Endings that many different errors share. The scheduler adds why evicting other Pods would not help, and containerd adds the status
/// code `unknown`.
static AFTERWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r" preemption: .*|: unknown\W*$"));

/// The text with `_` in place of what differs between two occurrences of one error.
pub(crate) fn mask(text: &str) -> String {
    masked_words(text).collect::<Vec<_>>().join(" ")
}

/// A hash of `mask`, for this process only.
pub(crate) fn template(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    masked_words(text).for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

/// The last clauses of an error. Each layer that passes an error on puts its own words in front, so one error can begin in many ways.
pub(crate) fn ending(error: &str) -> &str {
    let has_enough_words =
        |rest: &&str| masked_words(rest).filter(|word| *word != PLACEHOLDER).count() >= MIN_ENDING_WORDS;
    error.rmatch_indices(": ").map(|(colon, _)| &error[colon + 2..]).find(has_enough_words).unwrap_or(error)
}

/// What two failures must share to have failed with the same error.
pub(crate) fn error_signature(error: &str) -> String {
    mask(ending(&AFTERWORD.replace(error, "")))
}

fn masked_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_ascii_whitespace().map(|word| word.trim_matches(|c: char| "\\\"'`:;,.()[]{}".contains(c)));
    let mut previous = "";
    let words = words.filter(|word| !word.is_empty()).map(|word| fixed_part(word).unwrap_or(PLACEHOLDER));
    // A list of names is one placeholder, however long it is.
    words.filter(move |word| std::mem::replace(&mut previous, word) != PLACEHOLDER || *word != PLACEHOLDER)
}

/// What the word has that is the same in every run.
fn fixed_part(word: &str) -> Option<&str> {
    // These look like names and paths. They are kinds of error, flags, and files in folders that hold no generated names.
    let is_fixed = matches!(word, "x509" | "i/o")
        || ["--", "/etc/", "/usr/", "/bin/", "/opt/"].iter().any(|start| word.starts_with(start));
    if is_fixed || word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'\'') || is_api_name(word) {
        return Some(word);
    }
    if status_code(word).is_some() {
        return word.rsplit(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    }
    // A namespace that all specs share tells one provider from another.
    let of_service = word.split_once(".svc").and_then(|(host, _)| host.rsplit('.').next());
    let namespace = of_service.or_else(|| Some(word.split_once('/')?.0))?;
    (namespace.contains('-') && is_shared_namespace(namespace)).then_some(namespace)
}

/// Whether it is the name of a webhook or of an API resource, such as `vcart.kb.io` or `machines.cluster.x-k8s.io`.
fn is_api_name(word: &str) -> bool {
    let is_plain =
        |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    word.matches('.').count() >= 2 && word.split('.').all(|label| is_plain(label) || label.ends_with("k8s"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn what_describes_the_error_is_kept() {
        for (error, expected) in [
            ("dial tcp 10.0.0.1:443: i/o timeout after 3.5s", "dial tcp _ i/o timeout after _"),
            ("Pod capd-system/capd-7f9 has unknown flag --no-such", "Pod capd-system has unknown flag --no-such"),
            (r#"open /etc/a.yaml for \"b-1\" in /tmp/c"#, "open /etc/a.yaml for _ in _"),
            ("webhook \"vcart.kb.io\" for c-1, c-2 gave code=403", "webhook vcart.kb.io for _ gave 403"),
            ("Post https://hook.capi-system.svc:443/mutate", "Post capi-system"),
            ("dial a:443 at a.go:403", "dial _ at _"),
        ] {
            assert_eq!(mask(error), expected);
        }
    }

    #[test]
    fn an_error_ends_the_same_however_it_is_wrapped() {
        let error = "the plum p-1 is not ripe yet: try later";
        assert_eq!(ending(&format!("cannot pick: in the garden: {error}")), error);
    }

    #[test]
    fn a_signature_has_what_tells_two_errors_apart() {
        for (error, expected) in [
            (
                "error during container init: exec: stat /opt/till: no such file or directory: unknown",
                "stat /opt/till no such file or directory",
            ),
            (
                "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.",
                "_ nodes are available _ Insufficient cpu",
            ),
        ] {
            assert_eq!(error_signature(error), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_numbers_and_addresses_are_replaced(
            name in "[a-z]{3,8}-[a-z0-9]{6}", word in "[a-z]{1,8}", number in 0.0f32..1e6, address: std::net::SocketAddrV4,
        ) {
            let error = format!("After {number}s, Get https://{address}/{name} for {word}/{word} \"{name}\" from {name}: EOF");
            prop_assert_eq!(mask(&error), "After _ Get _ for _ from _ EOF");
            prop_assert_eq!(template(&error), template(&mask(&error)));
        }
    }
}
