//! Reads the version strings of containerd and the kubelet.

/// The major, minor and patch numbers, with 0 for a missing number. Distributions use versions that are not semver: `1.7.24~ds1`.
pub(crate) fn parse_version(version: &str) -> [u32; 3] {
    let mut parts = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    std::array::from_fn(|_| parts.next().and_then(|part| part.parse().ok()).unwrap_or(0))
}
