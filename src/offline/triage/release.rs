//! Parses the release of Cluster API that a run tested, and checks whether that release lacks a known fix.
//!
//! A series is all the releases of one minor version, such as v1.9. A reference is a diagnosis's link to an upstream issue or fix,
//! and may list the releases that have the fix.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::api::Reference;
use crate::util::text::pattern;

/// Only fixes in this repository are compared, because other projects have their own version numbers.
const CLUSTER_API_URL: &str = "https://github.com/kubernetes-sigs/cluster-api/";
/// Cluster API's e2e suite gives the code under test this patch number.
const UNRELEASED_PATCH: u32 = 99;

static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^v?(?<major>[0-9]+)\.(?<minor>[0-9]+)(?:\.(?<patch>[0-9]+)(?<prerelease>-[\w.-]+)?)?(?:\+[\w.-]+)?$")
});
static RELEASE_BRANCH_JOB: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"cluster-api-(?:e2e|test)[\w-]*-release-([0-9]+)-([0-9]+)"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Release {
    /// The major and minor version.
    series: (u32, u32),
    /// `None` for an unknown commit on the release branch. A pre-release counts as the previous patch, so v1.10.0-rc.1 has -1.
    patch: Option<i64>,
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("expected a release of Cluster API, such as v1.9.5 or v1.9")
    }
}

impl serde::Serialize for Release {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (major, minor) = self.series;
        match self.patch {
            Some(patch @ 0..) => serializer.collect_str(&format_args!("v{major}.{minor}.{patch}")),
            _ => serializer.collect_str(&format_args!("v{major}.{minor}")),
        }
    }
}

impl Release {
    fn parse(text: &str) -> Option<Self> {
        let captures = VERSION.captures(text.trim())?;
        let series = (captures["major"].parse().ok()?, captures["minor"].parse().ok()?);
        let Some(patch) = captures.name("patch") else { return Some(Self { series, patch: None }) };
        let patch = match patch.as_str().parse::<u32>().ok()? {
            UNRELEASED_PATCH => None,
            patch if captures.name("prerelease").is_some() => Some(i64::from(patch) - 1),
            patch => Some(i64::from(patch)),
        };
        Some(Self { series, patch })
    }

    /// Reads the series from a job name such as `periodic-cluster-api-e2e-release-1-9`.
    pub(super) fn from_job_name(name: &str) -> Option<Self> {
        let branch = RELEASE_BRANCH_JOB.captures(name)?;
        Some(Self { series: (branch[1].parse().ok()?, branch[2].parse().ok()?), patch: None })
    }

    /// Returns the releases that contain a fix which this release certainly lacks.
    pub(super) fn releases_with_fix(self, references: &[Reference]) -> Vec<String> {
        references
            .iter()
            .filter(|reference| reference.url.starts_with(CLUSTER_API_URL) && self.lacks_fix(reference))
            .flat_map(|reference| reference.fixed_in.clone())
            .collect()
    }

    /// A fix is taken to be in every series after the newest one that the reference lists.
    fn lacks_fix(self, reference: &Reference) -> bool {
        let fixes: Vec<Self> = reference.fixed_in.iter().filter_map(|release| Self::parse(release)).collect();
        match fixes.iter().find(|fix| fix.series == self.series) {
            Some(fix) => self.patch.is_some() && self.patch < fix.patch,
            None => fixes.iter().any(|fix| fix.series > self.series),
        }
    }
}

/// Reads the job's name from a path that ends in `JOB/BUILD`, as Prow's paths do.
pub(super) fn job_name_in_path(path: &str) -> Option<String> {
    let mut segments = path.rsplit('/');
    let build = segments.next()?;
    let job = segments.next()?;
    let is_prow_path = build.bytes().all(|byte| byte.is_ascii_digit()) && job.contains('-');
    is_prow_path.then(|| job.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_is_missing_only_from_releases_that_surely_came_before_it() {
        let fixed_in = ["v1.8.11", "v1.9.6", "v1.10.0"].map(String::from).to_vec();
        let lacks = |release: Release, url: &str| {
            !release
                .releases_with_fix(&[Reference { url: format!("{url}pull/1"), fixed_in: fixed_in.clone() }])
                .is_empty()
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
            assert_eq!(lacks(tested.parse().unwrap(), CLUSTER_API_URL), expected, "{tested}");
        }
        assert!(!lacks("v1.7.9".parse().unwrap(), "https://github.com/kubernetes-sigs/kind/"));
        assert!(lacks(Release::from_job_name("periodic-cluster-api-e2e-mink8s-release-1-7").unwrap(), CLUSTER_API_URL));
        assert_eq!(Release::from_job_name("periodic-cluster-api-provider-aws-e2e-release-1-7"), None);
    }
}
