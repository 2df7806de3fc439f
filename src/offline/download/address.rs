//! Reads addresses as people paste them.

use http::uri::Authority;
use percent_encoding::percent_decode_str;

use super::connect::is_loopback;
use super::layout::{Place, place};
use super::location::{GOOGLE, Site};
use super::{Error, Location, Result};
use crate::util::text::sanitize;

const CONSOLE: &str = "console.cloud.google.com";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Run(Location),
    Job(Location),
    Object(Location),
}

impl Address {
    /// None if the text is no URL at all, and so a local path.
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
    Some(
        endpoint(emulator)
            .and_then(|endpoint| read(&scheme, rest, endpoint).ok_or_else(|| Error::Address(shown(&scheme, rest)))),
    )
}

/// Google's own clients take the variable with or without a scheme, and ignore its path.
fn endpoint(emulator: Option<&str>) -> Result<String> {
    let Some(emulator) = emulator.map(str::trim).filter(|value| !value.is_empty()) else { return Ok(GOOGLE.into()) };
    let (scheme, rest) = emulator.split_once("://").unwrap_or(("http", emulator));
    origin(scheme, split(rest).0).map(|(origin, _)| origin).ok_or(Error::Emulator)
}

fn read(scheme: &str, rest: &str, endpoint: String) -> Option<Address> {
    let (authority, path) = split(rest);
    if scheme == "gs" {
        // With userinfo or a port this is no bucket's name, and is refused as such.
        return locate(endpoint, None, &format!("{authority}/{}", decode(path)?));
    }
    let (origin, host) = origin(scheme, authority)?;
    // The console appends its state, as in `;tab=objects`.
    let path = decode(if host == CONSOLE { path.split(';').next()? } else { path })?;
    let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| path.strip_prefix(prefix));
    let loopback = is_loopback(&host);
    let endpoint = if loopback { origin.clone() } else { endpoint };

    let (site, path) = if let Some(bucket) = host.strip_suffix(".storage.googleapis.com") {
        (None, format!("{bucket}/{path}"))
    } else if matches!(host.as_str(), "storage.googleapis.com" | "storage.cloud.google.com") {
        (None, path)
    } else if let Some(path) = after(&["storage/browser/_details/", "storage/browser/"])
        && (host == CONSOLE || loopback)
    {
        (None, path.into())
    } else if after(&["job-history/s3/"]).is_some() {
        return None;
    } else if let Some(path) = after(&["view/gs/", "view/gcs/", "job-history/gs/", "job-history/"]) {
        (Some(Site::Prow(origin)), path.into())
    } else if let Some(path) = after(&["gcs/"]) {
        (Some(Site::Gcsweb(origin)), path.into())
    } else if loopback {
        (None, path)
    } else {
        return None;
    };
    locate(endpoint, site, &path)
}

/// `path` starts with the bucket.
fn locate(endpoint: String, site: Option<Site>, path: &str) -> Option<Address> {
    let (bucket, path) = path.split_once('/')?;
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    if !is_bucket(bucket) || path.contains(char::is_control) || names.iter().any(|name| matches!(*name, "." | "..")) {
        return None;
    }
    let at = |path| Location { endpoint, bucket: bucket.into(), path, site };
    Some(match place(path)? {
        Place::Run(run) => Address::Run(at(run)),
        Place::Job => Address::Job(at(names.join("/"))),
        Place::File => Address::Object(at(names.join("/"))),
    })
}

/// The path of the run that a pointer file names.
pub(super) fn pointed_to(text: &str) -> Option<String> {
    match locate(String::new(), None, text.trim().strip_prefix("gs://")?)? {
        Address::Run(run) => Some(run.path),
        Address::Job(_) | Address::Object(_) => None,
    }
}

/// The authority and the path, without the query and the fragment.
fn split(rest: &str) -> (&str, &str) {
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    rest.split_once('/').unwrap_or((rest, ""))
}

/// `scheme://host:port` without userinfo, and the host.
fn origin(scheme: &str, authority: &str) -> Option<(String, String)> {
    let authority: Authority = authority.rsplit('@').next()?.to_ascii_lowercase().parse().ok()?;
    let host = authority.host();
    // The host ends up in links, and `Authority` lets quotes and ports that are no number through.
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._[]:".contains(c));
    let port = authority.as_str() == host || authority.port_u16().is_some();
    (matches!(scheme, "http" | "https") && !host.is_empty() && plain && port)
        .then(|| (format!("{scheme}://{authority}"), host.into()))
}

fn decode(path: &str) -> Option<String> {
    percent_decode_str(path).decode_utf8().ok().map(Into::into)
}

fn is_bucket(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
}

/// The URL without its userinfo and query. A password may hold `/`, `?` or `#`, so all before the last `@` goes.
fn shown(scheme: &str, rest: &str) -> String {
    let start = rest.rfind('@').map_or(0, |at| at + 1);
    let end = rest.find(['?', '#']).unwrap_or(rest.len());
    sanitize(&format!("{scheme}://{}", rest.get(start..end).unwrap_or("…")), 300)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Each is followed by the path within bucket `ci`.
    const FORMS: [&str; 11] = [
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

    fn parts(text: &str, emulator: Option<&str>) -> (&'static str, Location) {
        match parse(text, emulator).unwrap().unwrap() {
            Address::Run(at) => ("run", at),
            Address::Job(at) => ("job", at),
            Address::Object(at) => ("file", at),
        }
    }

    #[test]
    fn tells_runs_jobs_and_files_apart() {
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
            let (found, at) = parts(&format!("https://gcsweb.test/gcs/ci/{path}"), None);
            assert_eq!((found, at.path.as_str()), (kind, expected.unwrap_or(path)));
        }
    }

    #[test]
    fn drops_the_consoles_state() {
        let (kind, at) = parts(&format!("https://{CONSOLE}/storage/browser/_details/ci/a/b.log;tab=live?x=1"), None);
        assert_eq!((kind, at.to_string().as_str()), ("file", "gs://ci/a/b.log"));
    }

    #[test]
    fn only_loopback_and_the_variable_move_the_endpoint() {
        for (site, emulator, endpoint) in [
            ("https://prow.test", None, GOOGLE),
            ("https://prow.test", Some(""), GOOGLE),
            ("http://127.0.0.1.example.test", None, GOOGLE),
            ("http://localhost@prow.test", None, GOOGLE),
            ("https://prow.test", Some("fake:4443"), "http://fake:4443"),
            ("https://prow.test", Some("https://fake/storage/v1/"), "https://fake"),
            ("http://user:pw@localhost:9", Some("fake:4443"), "http://localhost:9"),
            ("http://[::1]:9", None, "http://[::1]:9"),
        ] {
            assert_eq!(parts(&format!("{site}/view/gs/ci/logs/e2e/1"), emulator).1.endpoint, endpoint);
        }
        assert_eq!(parse("gs://ci/logs/e2e", Some("ftp://fake")), Some(Err(Error::Emulator)));
    }

    #[test]
    fn links_lead_back_to_the_pasted_site() {
        let job = parts("https://user:pw@prow.test/job-history/gs/ci/logs/e2e?buildId=3", None).1;
        assert_eq!(job.link(), "https://prow.test/job-history/gs/ci/logs/e2e");
        assert_eq!(job.join("12").link(), "https://prow.test/view/gs/ci/logs/e2e/12");
        assert_eq!(job.join("12/a \"b\".log").link(), format!("{GOOGLE}/ci/logs/e2e/12/a%20%22b%22.log"));
        assert_eq!(parts("https://g.test/gcs/ci/logs/e2e/12", None).1.link(), "https://g.test/gcs/ci/logs/e2e/12/");
    }

    #[test]
    fn local_paths_are_not_addresses() {
        for text in ["", "_artifacts", "/tmp/gs://x", "./https://x", "gs:x"] {
            assert_eq!(parse(text, None), None);
        }
    }

    #[test]
    fn refuses_the_rest_without_echoing_credentials() {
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
            form in prop::sample::select(&FORMS[..]),
            run in "(logs|pr-logs/pull/[a-z]{1,5}_[a-z]{1,5}/[0-9]{1,5})/e2e-[a-z0-9.-]{1,20}/[0-9]{1,19}",
            tail in "(/artifacts(/(logs|[a-z0-9-]{1,8})){0,4})?/?(\\?[a-z=&/@.]{0,9})?(#[a-z0-9:]{0,9})?",
            (open, close) in prop::sample::select(&[("", ""), ("<", ">"), (" <", ">\n")][..]),
            dash in "-|%2[dD]",
        ) {
            let (kind, at) = parts(&format!("{open}{form}{}{tail}{close}", run.replace('-', &dash)), None);
            prop_assert_eq!((kind, at.to_string()), ("run", format!("gs://ci/{run}")));
            prop_assert_eq!(parts(&at.link(), None), (kind, at));
        }

        #[test]
        fn junk_gives_an_error_or_a_link_that_is_safe_to_show(
            form in prop::sample::select([&FORMS[..], &["gs://", "https://"]].concat()),
            junk in "(?s)(logs|pr-logs|pull|directory|gcs|/|/|%[0-9a-f]{2}|[0-9]|.){0,12}",
        ) {
            let address = parse(&format!("{form}{junk}"), None);
            if let Some(Ok(Address::Run(at) | Address::Job(at) | Address::Object(at))) = address {
                prop_assert!(!at.path.is_empty());
                prop_assert!(at.link().chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/%[]".contains(c)));
            }
        }
    }
}
