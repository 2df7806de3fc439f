//! Parses the URL of a run, a job or a file, as copied from Prow, gcsweb, the Google Cloud console or `gcloud storage`.
//!
//! gcsweb is the Kubernetes project's web site for browsing Google Cloud Storage buckets.

use http::uri::Authority;
use percent_encoding::percent_decode_str;

use super::layout::{PathKind, classify};
use super::location::{GOOGLE_ENDPOINT, Site};
use super::{Error, Location, Result};
use crate::util::net::is_loopback;
use crate::util::text::sanitize;

const CONSOLE_HOST: &str = "console.cloud.google.com";
const MAX_SHOWN_URL_LENGTH: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Run(Location),
    Job(Location),
    /// A single file, which Cloud Storage calls an object.
    Object(Location),
}

impl Address {
    /// Returns `None` if the text is not a URL, which means that it is a local path.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        parse(text, std::env::var("STORAGE_EMULATOR_HOST").ok().as_deref())
    }
}

fn parse(text: &str, emulator: Option<&str>) -> Option<Result<Address>> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '<' | '>'));
    let (scheme, rest) = text.split_once("://")?;
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    if !scheme.starts_with(|c: char| c.is_ascii_alphabetic()) || !scheme.chars().all(in_scheme) {
        return None;
    }
    let scheme = scheme.to_ascii_lowercase();
    let endpoint = match api_endpoint(emulator) {
        Ok(endpoint) => endpoint,
        Err(error) => return Some(Err(error)),
    };
    Some(parse_url(&scheme, rest, endpoint).ok_or_else(|| Error::Address(redacted_url(&scheme, rest))))
}

/// Like Google's own clients, this accepts `STORAGE_EMULATOR_HOST` with or without a scheme, and ignores its path.
fn api_endpoint(emulator: Option<&str>) -> Result<String> {
    let Some(emulator) = emulator.map(str::trim).filter(|value| !value.is_empty()) else {
        return Ok(GOOGLE_ENDPOINT.into());
    };
    let (scheme, rest) = emulator.split_once("://").unwrap_or(("http", emulator));
    parse_origin(scheme, split_authority(rest).0).map(|(origin, _)| origin).ok_or(Error::Emulator)
}

fn parse_url(scheme: &str, rest: &str, endpoint: String) -> Option<Address> {
    let (authority, path) = split_authority(rest);
    if scheme == "gs" {
        // An authority with userinfo or a port is rejected, because it is not a valid bucket name.
        return parse_bucket_path(endpoint, None, &format!("{authority}/{}", percent_decode(path)?));
    }
    let (origin, host) = parse_origin(scheme, authority)?;
    // The console appends its state, as in `;tab=objects`.
    let path = percent_decode(if host == CONSOLE_HOST { path.split(';').next()? } else { path })?;
    let strip_any_prefix = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| path.strip_prefix(prefix));
    let loopback = is_loopback(&host);
    let endpoint = if loopback { origin.clone() } else { endpoint };

    let (site, path) = if let Some(bucket) = host.strip_suffix(".storage.googleapis.com") {
        (None, format!("{bucket}/{path}"))
    } else if matches!(host.as_str(), "storage.googleapis.com" | "storage.cloud.google.com") {
        (None, path)
    } else if let Some(path) = strip_any_prefix(&["storage/browser/_details/", "storage/browser/"])
        && (host == CONSOLE_HOST || loopback)
    {
        (None, path.into())
    } else if strip_any_prefix(&["job-history/s3/"]).is_some() {
        return None;
    } else if let Some(path) = strip_any_prefix(&["view/gs/", "view/gcs/", "job-history/gs/", "job-history/"]) {
        (Some(Site::Prow(origin)), path.into())
    } else if let Some(path) = strip_any_prefix(&["gcs/"]) {
        (Some(Site::Gcsweb(origin)), path.into())
    } else if loopback {
        (None, path)
    } else {
        return None;
    };
    parse_bucket_path(endpoint, site, &path)
}

/// `path` starts with the bucket.
fn parse_bucket_path(endpoint: String, site: Option<Site>, path: &str) -> Option<Address> {
    let (bucket, path) = path.split_once('/')?;
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    if !is_bucket_name(bucket)
        || path.contains(char::is_control)
        || names.iter().any(|name| matches!(*name, "." | ".."))
    {
        return None;
    }
    let location = |path| Location { endpoint, bucket: bucket.into(), path, site };
    Some(match classify(path)? {
        PathKind::Run(run) => Address::Run(location(run)),
        PathKind::Job => Address::Job(location(names.join("/"))),
        PathKind::File => Address::Object(location(names.join("/"))),
    })
}

/// Returns the path of the run that a pointer file names. For each run on a pull request, Prow writes such a file to
/// `pr-logs/directory`, with the run's `gs://` address as its content.
pub(super) fn parse_pointer_file(text: &str) -> Option<String> {
    match parse_bucket_path(String::new(), None, text.trim().strip_prefix("gs://")?)? {
        Address::Run(run) => Some(run.path),
        Address::Job(_) | Address::Object(_) => None,
    }
}

/// Returns the authority and the path, without the query and the fragment.
fn split_authority(rest: &str) -> (&str, &str) {
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    rest.split_once('/').unwrap_or((rest, ""))
}

/// Returns `scheme://host:port` without userinfo, and the host.
fn parse_origin(scheme: &str, authority: &str) -> Option<(String, String)> {
    let authority: Authority = authority.rsplit('@').next()?.to_ascii_lowercase().parse().ok()?;
    let host = authority.host();
    // The host ends up in links, and `Authority` accepts quotes and non-numeric ports.
    let is_valid_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._[]:".contains(c));
    let is_valid_port = authority.as_str() == host || authority.port_u16().is_some();
    if !matches!(scheme, "http" | "https") || !is_valid_host || !is_valid_port {
        return None;
    }
    Some((format!("{scheme}://{authority}"), host.into()))
}

fn percent_decode(path: &str) -> Option<String> {
    percent_decode_str(path).decode_utf8().ok().map(Into::into)
}

fn is_bucket_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
}

/// Removes the userinfo and the query, for use in an error message. A password may contain `/`, `?` or `#`, so everything
/// before the last `@` is removed.
fn redacted_url(scheme: &str, rest: &str) -> String {
    let start = rest.rfind('@').map_or(0, |location| location + 1);
    let end = rest.find(['?', '#']).unwrap_or(rest.len());
    sanitize(&format!("{scheme}://{}", rest.get(start..end).unwrap_or("…")), MAX_SHOWN_URL_LENGTH)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Each prefix is followed by a path in bucket `ci`.
    const URL_PREFIXES: [&str; 11] = [
        "gs://ci/",
        "https://prow.test/view/gs/ci/",
        "https://prow.test/view/gcs/ci/",
        "https://prow.test/job-history/gs/ci/",
        "https://prow.test/job-history/ci/",
        "https://gcsweb.test/gcs/ci/",
        "HTTPS://Storage.GoogleAPIs.com/ci/",
        "https://ci.storage.googleapis.com/",
        "https://user:hunter2@storage.cloud.google.com/ci/",
        "https://console.cloud.google.com/storage/browser/ci/",
        "http://127.0.0.1:9/ci/",
    ];

    fn kind_and_location(text: &str, emulator: Option<&str>) -> (&'static str, Location) {
        match parse(text, emulator).unwrap().unwrap() {
            Address::Run(location) => ("run", location),
            Address::Job(location) => ("job", location),
            Address::Object(location) => ("file", location),
        }
    }

    #[test]
    fn distinguishes_runs_jobs_and_files() {
        for (path, kind, expected) in [
            ("logs/e2e-release-1.8", "job", None),
            ("logs/e2e/latest-build.txt", "file", None),
            ("logs/e2e/12/artifacts/junit.e2e_suite.1.xml", "file", None),
            ("logs/e2e/12/artifacts/a%20b+c.log", "file", Some("logs/e2e/12/artifacts/a b+c.log")),
            ("logs/e2e/12/artifacts/clusters/bootstrap/logs/ns/7", "run", Some("logs/e2e/12")),
            ("logs/e2e/12/artifacts/repository/v1.8.12", "run", Some("logs/e2e/12")),
            ("logs/e2e/12/artifacts/x-k8s.io/", "run", Some("logs/e2e/12")),
            ("team/logs/e2e/12", "run", None),
            ("pr-logs/pull/org_repo/34/e2e", "job", None),
            ("pr-logs/pull/org_repo/34/e2e/12", "run", None),
            ("pr-logs/pull/34/e2e/12", "run", None),
            ("pr-logs/pull/batch/e2e/12", "run", None),
            ("pr-logs/directory/e2e", "job", None),
            ("pr-logs/directory/e2e/12.txt", "run", Some("pr-logs/directory/e2e/12")),
            ("copies/monday/artifacts/clusters/bootstrap/logs/ns", "run", Some("copies/monday")),
        ] {
            let (found, location) = kind_and_location(&format!("https://gcsweb.test/gcs/ci/{path}"), None);
            assert_eq!((found, location.path.as_str()), (kind, expected.unwrap_or(path)));
        }
    }

    #[test]
    fn drops_the_consoles_state() {
        let (kind, location) = kind_and_location(
            &format!("https://{CONSOLE_HOST}/storage/browser/_details/ci/a/b.log;tab=live?x=1"),
            None,
        );
        assert_eq!((kind, location.to_string().as_str()), ("file", "gs://ci/a/b.log"));
    }

    #[test]
    fn only_loopback_and_the_emulator_variable_change_the_endpoint() {
        for (site, emulator, endpoint) in [
            ("https://prow.test", None, GOOGLE_ENDPOINT),
            ("https://prow.test", Some(""), GOOGLE_ENDPOINT),
            ("http://127.0.0.1.example.test", None, GOOGLE_ENDPOINT),
            ("http://localhost@prow.test", None, GOOGLE_ENDPOINT),
            ("https://prow.test", Some("fake:4443"), "http://fake:4443"),
            ("https://prow.test", Some("https://fake/storage/v1/"), "https://fake"),
            ("http://user:pw@localhost:9", Some("fake:4443"), "http://localhost:9"),
            ("http://[::1]:9", None, "http://[::1]:9"),
        ] {
            assert_eq!(kind_and_location(&format!("{site}/view/gs/ci/logs/e2e/1"), emulator).1.endpoint, endpoint);
        }
        assert_eq!(parse("gs://ci/logs/e2e", Some("ftp://fake")), Some(Err(Error::Emulator)));
    }

    #[test]
    fn links_point_to_the_site_that_the_user_gave() {
        let job = kind_and_location("https://user:pw@prow.test/job-history/gs/ci/logs/e2e?buildId=3", None).1;
        assert_eq!(job.link(), "https://prow.test/job-history/gs/ci/logs/e2e");
        assert_eq!(job.join("12").link(), "https://prow.test/view/gs/ci/logs/e2e/12");
        assert_eq!(job.join("12/a \"b\".log").link(), format!("{GOOGLE_ENDPOINT}/ci/logs/e2e/12/a%20%22b%22.log"));
        assert_eq!(
            kind_and_location("https://g.test/gcs/ci/logs/e2e/12", None).1.link(),
            "https://g.test/gcs/ci/logs/e2e/12/"
        );
    }

    #[test]
    fn local_paths_are_not_addresses() {
        for text in ["", "_artifacts", "/tmp/gs://x", "./https://x", "gs:x"] {
            assert_eq!(parse(text, None), None);
        }
    }

    #[test]
    fn rejects_other_urls_without_echoing_credentials() {
        for text in [
            "gs://ci",
            "gs://ci/logs/",
            "gs://ci/pr-logs/pull/org_repo/34",
            "gs://ci/logs/%2e%2e/12",
            "gs://ci/logs/e2e%1b/12",
            "gs://user:hunter2@ci/logs/e2e",
            "s3://ci/logs/e2e/12",
            "https://prow.test/view/s3/ci/logs/e2e/12",
            "https://prow.test/job-history/s3/ci/logs/e2e",
            "https://prow.test/?job=hunter2",
            "https://prow.test/?a=b@hunter2",
            "https://hunter2@github.test/org/repo",
            "https://user:hunter2/x@github.test/org/repo",
            "https://user:hunter2?x@github.test/org/repo",
            "https://user:hunter2/gcs/ci/x@github.test",
        ] {
            let error = parse(text, None).unwrap().unwrap_err().to_string();
            assert!(error.contains("gs://BUCKET/PATH") && !error.contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_form_of_a_run_gives_that_run(
            prefix in prop::sample::select(&URL_PREFIXES[..]),
            run in "(logs|pr-logs/pull/[a-z]{1,5}_[a-z]{1,5}/[0-9]{1,5})/e2e-[a-z0-9.-]{1,20}/[0-9]{1,19}",
            tail in "(/artifacts(/(logs|[a-z0-9-]{1,8})){0,4})?/?(\\?[a-z=&/@.]{0,9})?(#[a-z0-9:]{0,9})?",
            (open, close) in prop::sample::select(&[("", ""), ("<", ">"), (" <", ">\n")][..]),
            dash in "-|%2[dD]",
        ) {
            let (kind, location) = kind_and_location(&format!("{open}{prefix}{}{tail}{close}", run.replace('-', &dash)), None);
            prop_assert_eq!((kind, location.to_string()), ("run", format!("gs://ci/{run}")));
            prop_assert_eq!(kind_and_location(&location.link(), None), (kind, location));
        }

        #[test]
        fn junk_gives_an_error_or_a_link_that_is_safe_to_show(
            prefix in prop::sample::select([&URL_PREFIXES[..], &["gs://", "https://"]].concat()),
            junk in "(?s)(logs|pr-logs|pull|directory|gcs|/|/|%[0-9a-f]{2}|[0-9]|.){0,12}",
        ) {
            let address = parse(&format!("{prefix}{junk}"), None);
            if let Some(Ok(Address::Run(location) | Address::Job(location) | Address::Object(location))) = address {
                prop_assert!(!location.path.is_empty());
                prop_assert!(location.link().chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/%[]".contains(c)));
            }
        }
    }
}
