//! Which release of Cluster API a run tested, and whether a fix is newer.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::api::Reference;
use crate::util::text::pattern;

/// Fixes in other projects have versions of their own.
const PROJECT: &str = "https://github.com/kubernetes-sigs/cluster-api/";
/// The suite gives the code under test this patch number.
const UNRELEASED: u32 = 99;

static VERSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^v?([0-9]+)\.([0-9]+)(?:\.([0-9]+)(-[\w.-]+)?)?(?:\+[\w.-]+)?$"));
static BRANCH: LazyLock<Regex> = LazyLock::new(|| pattern(r"cluster-api-(?:e2e|test)[\w-]*-release-([0-9]+)-([0-9]+)"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Release {
    series: (u32, u32),
    /// `None` for some commit of the series' branch, and -1 for a release before its first.
    patch: Option<i64>,
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let parts = VERSION.captures(text.trim())?;
            let patch = parts.get(3).map(|patch| patch.as_str().parse::<u32>()).transpose().ok()?;
            let patch = patch
                .filter(|patch| *patch != UNRELEASED)
                .map(|patch| i64::from(patch) - i64::from(parts.get(4).is_some()));
            Some(Self { series: (parts[1].parse().ok()?, parts[2].parse().ok()?), patch })
        };
        read().ok_or("expected a release of Cluster API, such as v1.9.5 or v1.9")
    }
}

impl serde::Serialize for Release {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (major, minor) = self.series;
        let patch = self.patch.filter(|patch| *patch >= 0).map(|patch| format!(".{patch}")).unwrap_or_default();
        serializer.collect_str(&format_args!("v{major}.{minor}{patch}"))
    }
}

impl Release {
    /// From a name such as `periodic-cluster-api-e2e-release-1-9`.
    pub(super) fn of_job(name: &str) -> Option<Self> {
        let branch = BRANCH.captures(name)?;
        Some(Self { series: (branch[1].parse().ok()?, branch[2].parse().ok()?), patch: None })
    }

    /// Where a fix is, if this release is sure to lack it. A fix is in every series after the last that it names.
    pub(super) fn missing_fixes(self, references: &[Reference]) -> Vec<String> {
        let lacks = |reference: &&Reference| {
            let fixes: Vec<Self> = reference.fixed_in.iter().filter_map(|release| release.parse().ok()).collect();
            match fixes.iter().find(|fix| fix.series == self.series) {
                Some(fix) => self.patch.is_some() && self.patch < fix.patch,
                None => fixes.iter().any(|fix| fix.series > self.series),
            }
        };
        let ours = references.iter().filter(|reference| reference.url.starts_with(PROJECT));
        ours.filter(lacks).flat_map(|reference| reference.fixed_in.clone()).collect()
    }
}

/// Prow keeps a run in a folder under its job's name, with its number.
pub(super) fn job_in(path: &str) -> Option<String> {
    let mut parts = path.rsplit('/');
    parts.next().filter(|build| build.bytes().all(|byte| byte.is_ascii_digit()))?;
    parts.next().filter(|job| job.contains('-')).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_is_missing_only_from_releases_that_surely_came_before_it() {
        let fixed_in = ["v1.8.11", "v1.9.6", "v1.10.0"].map(String::from).to_vec();
        let lacks = |release: Release, url: &str| {
            !release.missing_fixes(&[Reference { url: format!("{url}pull/1"), fixed_in: fixed_in.clone() }]).is_empty()
        };
        for (tested, expected) in [
            ("v1.7.9", true),
            ("v1.7.99", true),
            ("1.9.5", true),
            ("v1.10.0-rc.1", true),
            ("v1.8.11", false),
            ("v1.9.99", false),
            ("v1.9", false),
            ("v1.11.0", false),
        ] {
            assert_eq!(lacks(tested.parse().unwrap(), PROJECT), expected, "{tested}");
        }
        assert!(!lacks("v1.7.9".parse().unwrap(), "https://github.com/kubernetes-sigs/kind/"));
        assert!(lacks(Release::of_job("periodic-cluster-api-e2e-mink8s-release-1-7").unwrap(), PROJECT));
        assert_eq!(Release::of_job("periodic-cluster-api-provider-aws-e2e-release-1-7"), None);
    }
}
