//! Parses image references and normalises them as containerd does, so that `busybox` equals `docker.io/library/busybox:latest`.

use std::fmt;

use serde::{Deserialize, Serialize};

const DOCKER_HUB: &str = "docker.io";
const MAX_REFERENCE_LENGTH: usize = 512;
const SHA256_HEX_LENGTH: usize = 64;

/// A normalised image reference: `host/path:tag` or `host/path@digest`.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(transparent)]
pub(crate) struct ImageName(String);

impl ImageName {
    /// Returns `None` for a bare image ID, and for text that is not an image reference.
    pub fn parse(reference: &str) -> Option<Self> {
        if !has_reference_characters(reference) || is_image_id(reference) {
            return None;
        }
        let (named, digest) = match reference.split_once('@') {
            Some((named, digest)) => (named, Some(digest)),
            None => (reference, None),
        };
        let (repository, tag) = split_tag(named);
        let (host, path) = split_host(repository);
        if path.split('/').any(str::is_empty) || path.contains(':') || tag == Some("") || digest == Some("") {
            return None;
        }
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        // With both a tag and a digest, the runtime looks up the digest alone.
        Some(Self(match digest {
            Some(digest) => format!("{host}/{library}{path}@{digest}"),
            None => format!("{host}/{library}{path}:{}", tag.unwrap_or("latest")),
        }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_digest(&self) -> bool {
        self.0.contains('@')
    }

    /// The host and path, without tag or digest.
    pub fn repository(&self) -> &str {
        self.0.split_once('@').map_or_else(|| split_tag(&self.0).0, |(repository, _)| repository)
    }

    /// The last part of the path, which stays the same when an image is built for another registry or tag.
    pub fn base(&self) -> &str {
        self.repository().rsplit('/').next().unwrap_or_default()
    }

    /// The name without its registry and the leading parts of its path, for summaries.
    pub fn short(&self) -> &str {
        &self.0[self.repository().len() - self.base().len()..]
    }

    /// Whether this is one of the extra names that `ctr images import --digests` gives an image.
    pub fn is_import_alias(&self) -> bool {
        self.is_digest() && self.repository().starts_with("docker.io/library/import-")
    }

    /// The name as people write it, without the default registry.
    pub fn familiar(&self) -> &str {
        let path = self.0.strip_prefix("docker.io/").unwrap_or(&self.0);
        path.strip_prefix("library/").unwrap_or(path)
    }
}

/// Whether the text has only characters that an image reference may have. References become arguments of containerd's `ctr` command, so
/// the first character must not be a hyphen.
fn has_reference_characters(text: &str) -> bool {
    text.len() <= MAX_REFERENCE_LENGTH
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@+[]".contains(c))
}

fn is_image_id(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    hex.len() == SHA256_HEX_LENGTH && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Splits a repository into the registry's host and the path. The first part is a host only if it looks like one.
fn split_host(repository: &str) -> (&str, &str) {
    let is_host = |part: &str| part.contains(['.', ':']) || part == "localhost" || part.contains(char::is_uppercase);
    match repository.split_once('/') {
        Some(("index.docker.io", path)) => (DOCKER_HUB, path),
        Some((host, path)) if is_host(host) => (host, path),
        _ => (DOCKER_HUB, repository),
    }
}

/// A colon that comes before a slash starts the registry's port, not a tag.
fn split_tag(named: &str) -> (&str, Option<&str>) {
    match named.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
        _ => (named, None),
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{image, seeded};

    #[test]
    fn normalises_as_containerd_does() {
        for (written, normal) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("index.docker.io/busybox:1", "docker.io/library/busybox:1"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost/app", "localhost/app:latest"),
            ("host:5000/a/b", "host:5000/a/b:latest"),
            ("[::1]:5000/a:v1", "[::1]:5000/a:v1"),
            ("r.test/a:v1@sha256:ab", "r.test/a@sha256:ab"),
        ] {
            assert_eq!(image(written).as_str(), normal);
        }
    }

    #[test]
    fn rejects_image_ids_flags_and_malformed_references() {
        let id = "a".repeat(64);
        for text in ["", "--all", "a b", "a//b", "a:", "a@", "a;b", &id, &format!("sha256:{id}")] {
            assert_eq!(ImageName::parse(text), None, "{text}");
        }
    }

    #[test]
    fn splits_into_parts() {
        let name = image("host:5000/team/app:dev");
        assert_eq!((name.repository(), name.base(), name.short()), ("host:5000/team/app", "app", "app:dev"));
        assert!(image("import-2026-01-01@sha256:ab").is_import_alias());
    }

    /// Valid references with every optional part. They leave out IPv6 hosts and dotless upper-case hosts, which containerd takes
    /// for hosts and oci-spec does not.
    const VALID_REFERENCE: &str = concat!(
        r"((docker\.io|index\.docker\.io|localhost|[a-z]{1,5}|[a-zA-Z]{1,5}\.[a-z]{2,3})(:[0-9]{1,5})?/)?",
        r"(library/)?([a-z0-9]{1,5}(([._]|__|-{1,2})[a-z0-9]{1,5})?/){0,2}[a-z0-9]{1,5}([._-][a-z0-9]{1,5})?",
        r"(:[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,8})?",
        r"(@sha256:[0-9a-f]{64})?",
    );

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn normalises_as_the_oci_spec_crate_does(text in VALID_REFERENCE) {
            let oracle: oci_spec::distribution::Reference = text.parse().unwrap();
            let repository = format!("{}/{}", oracle.registry(), oracle.repository());
            let expected = match oracle.digest() {
                Some(digest) => format!("{repository}@{digest}"),
                None => format!("{repository}:{}", oracle.tag().unwrap()),
            };
            let name = image(&text);
            prop_assert_eq!(name.as_str(), expected);
            prop_assert_eq!(name.repository(), repository);
        }

        #[test]
        fn normalising_twice_changes_nothing(text in "[a-cA.:/@_-]{0,14}|\\PC{0,20}") {
            if let Some(name) = ImageName::parse(&text) {
                prop_assert!(name.as_str().ends_with(name.short()));
                prop_assert_eq!(ImageName::parse(name.as_str()), Some(name));
            }
        }
    }
}
