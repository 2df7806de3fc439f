//! The `ProviderReleaseIncomplete` cause and its log patterns: a provider's release that clusterctl cannot install
//! because its files are not published.

use crate::api::Origin;
use crate::rules::{Cause, EffectKind, LogPattern, Rule};

pub(super) static RULE: Rule = Rule { causes: &[&PROVIDER_RELEASE_INCOMPLETE], patterns: PATTERNS, ..Rule::EMPTY };

static PROVIDER_RELEASE_INCOMPLETE: Cause = Cause {
    name: "ProviderReleaseIncomplete",
    origin: Some(Origin::Environment),
    meaning: "A provider's version is tagged, but its GitHub release or the release's files are not published.",
    evidence: "clusterctl found no release for the version that it had itself chosen as the latest, or the release has \
               no metadata.yaml or components file. It is only a candidate when the test asks for a version that has \
               no release, because the version may be mistyped.",
    action: "None.",
    advice: "Open the provider's releases page on GitHub. If the release is still being published, run again later; \
             if a file is missing, tell the provider's maintainers. Until then, put the previous version in the \
             provider's URL in place of \"latest\". With GOPROXY=off, clusterctl lists releases instead of tags.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/7889", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api-provider-azure/issues/4633", &[]),
        ("https://github.com/k0sproject/k0smotron/issues/1432", &[]),
    ],
    effects: &[EffectKind::DownloadFailed],
};

/// How clusterctl reports that a tag has no release. Older versions pass on GitHub's own answer.
const RELEASE_NOT_FOUND: &str = r"release not found for version|/releases/tags/v\d\S* 404 Not Found";

/// A line matches a pattern if it contains one of the listed strings and matches any `only_if`.
static PATTERNS: &[LogPattern] = &[
    // clusterctl takes the latest version from a Go module proxy, which lists a tag as soon as it is pushed.
    LogPattern::proves(
        &PROVIDER_RELEASE_INCOMPLETE,
        &["failed to get latest release", "failed to get GitHub latest version"],
        "The provider's latest tag has no GitHub release yet",
    )
    .only_if(RELEASE_NOT_FOUND),
    // Only the file names in clusterctl's provider contract count. Any other name, such as that of a cluster
    // template's flavor, may be a mistake in the test.
    LogPattern::implies(
        &PROVIDER_RELEASE_INCOMPLETE,
        &["failed to download files from GitHub release"],
        "The provider's GitHub release lacks a file that clusterctl needs",
    )
    .only_if(concat!(
        r#"failed to get file "(metadata|(core|bootstrap|control-plane|infrastructure|ipam|runtime-extension|addon)"#,
        r#"-components)\.yaml" from "[^"]+" release"#,
    )),
    LogPattern::hints(
        &PROVIDER_RELEASE_INCOMPLETE,
        &["release not found for version", "failed to get GitHub release"],
        "The provider has no GitHub release of this version",
    )
    .only_if(RELEASE_NOT_FOUND),
];
