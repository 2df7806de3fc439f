//! Replaces the names, numbers and addresses in a message, so that the same message from two runs compares equal.

use std::sync::LazyLock;

use regex::Regex;

use super::artifact_path::is_shared_namespace;
use crate::facts::logs::status_code;
use crate::util::text::pattern;

const PLACEHOLDER: &str = "_";

/// Matches a URL, an IPv6 address, a quoted word, or a sequence of the characters that names, paths and numbers are made of.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\w+://\S+|\[[0-9a-f:]+\](?::\d+)?|"[^"\s]*"|[\w/@-]+(?:[.:][\w/@-]+)*"#));
static ADJACENT_PLACEHOLDERS: LazyLock<Regex> = LazyLock::new(|| pattern(r"_(?:[ ,]+_)+"));
/// Captures the namespace in the address of a Service.
static SERVICE_NAMESPACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.([a-z0-9-]+)\.svc"));

/// Matches the name of a webhook or of an API resource, which tells one provider from another.
static API_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^"?[a-z][a-z-]*(?:-v\d\w*)?(?:\.(?:[a-z-]+|(?:x-)?k8s)){2,}"?$"#));

pub(crate) fn mask(message: &str) -> String {
    // Each layer that logs an error puts another backslash before its quotes.
    let message = message.replace('\\', "");
    let masked = TOKEN.replace_all(&message, |captures: &regex::Captures<'_>| mask_token(&captures[0]));
    ADJACENT_PLACEHOLDERS.replace_all(&masked, PLACEHOLDER).into_owned()
}

fn mask_token(token: &str) -> String {
    // The first two look like a name and a path, but they say what kind of error occurred. So do the name of a flag, and a path
    // in a folder that holds no generated names.
    let is_fixed = matches!(token, "x509" | "i/o")
        || ["--", "/etc/", "/usr/", "/bin/", "/opt/"].iter().any(|start| token.starts_with(start));
    // A phase or a reason, as opposed to an object's name.
    let is_capitalised_word = token.strip_prefix('"').is_some_and(|word| {
        word.starts_with(char::is_uppercase) && word.trim_end_matches('"').chars().all(char::is_alphabetic)
    });
    if is_fixed
        || is_capitalised_word
        || status_code(token).is_some()
        || API_NAME.is_match(token)
        || !token.contains(|c: char| c.is_ascii_digit() || "-/.:@\"".contains(c))
    {
        return token.into();
    }
    // A namespace that all specs share is the same in every run, and tells one provider from another.
    let of_service = SERVICE_NAMESPACE.captures(token).and_then(|found| found.get(1)).map(|found| found.as_str());
    match of_service.or_else(|| Some(token.split_once('/')?.0)) {
        Some(namespace) if namespace.contains('-') && is_shared_namespace(namespace) => {
            format!("{namespace}/{PLACEHOLDER}")
        }
        // The name of CAPD's load balancer is the only sign that a container is not a node.
        _ if token.ends_with("-lb") => format!("{PLACEHOLDER}-lb"),
        _ => PLACEHOLDER.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn what_describes_the_error_is_kept() {
        assert_eq!(mask("dial tcp 10.0.0.1:443: i/o timeout after 3.5s"), "dial tcp _: i/o timeout after _");
        assert_eq!(
            mask("Pod capd-system/capd-7f9 has unknown flag --no-such"),
            "Pod capd-system/_ has unknown flag --no-such"
        );
        assert_eq!(mask(r#"open /etc/a.yaml for \"b\" in /tmp/c"#), "open /etc/a.yaml for _ in _");
        assert_eq!(mask("Container c-1-lb exited"), "Container _-lb exited");
        assert_eq!(mask(r#"Pod "web" is "Pending""#), r#"Pod _ is "Pending""#);
        assert_eq!(mask("webhook \"vcart.kb.io\" for c-1 gave 403"), "webhook \"vcart.kb.io\" for _ gave 403");
        assert_eq!(mask("Post https://hook.capi-system.svc:443/mutate"), "Post capi-system/_");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_numbers_and_addresses_are_replaced(
            name in "[a-z]{3,8}-[a-z0-9]{6}", word in "[a-z]{1,8}", number in 0.0f32..1e6, address: std::net::SocketAddrV4,
        ) {
            let error = format!("After {number}s, Get https://{address}/{name} for {word}/{word} \"{word}\" from {name}: EOF");
            prop_assert_eq!(mask(&error), "After _, Get _ for _ from _: EOF");
        }
    }
}
