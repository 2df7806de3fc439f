//! Renders the report as workflow commands, which GitHub Actions shows as annotations on the run and on the pull request's files.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

use super::Report;
use super::marks::MESSAGE;
use crate::util::text::{pattern, printable};

/// Where a hosted runner, a self-hosted one and a job's container have the checkout.
static CHECKOUT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^.*?/(?:work|_work|__w)/([^/]+)/([^/]+)/"));

pub(super) fn render(report: &Report) -> String {
    let workspace = std::env::var("GITHUB_WORKSPACE").unwrap_or_default();
    let mut text = format!("{MESSAGE}{}\n", printable(&report.headline()));
    for answer in report.answers() {
        let level = if answer.is_flaky() || answer.diagnosis.known_url().is_some() { "warning" } else { "error" };
        let location = answer.test.and_then(|test| test.location.as_deref());
        let place = location.and_then(|location| place_in_the_repository(location, &workspace));
        let mut message = format!("{}{}", answer.diagnosis.status().summary, answer.remarks());
        if let Some(location) = location.filter(|_| place.is_none()) {
            let _ = write!(message, " The assertion is at {location}.");
        }
        let place =
            place.map(|(file, line)| format!("file={},line={line},", escape_property(file))).unwrap_or_default();
        let _ =
            writeln!(text, "::{level} {place}title={}::{}", escape_property(answer.title()), escape_message(&message));
    }
    text
}

/// GitHub takes a path from the repository's root. A file outside the checkout, such as one in Go's module cache, has none.
fn place_in_the_repository<'a>(location: &'a str, workspace: &str) -> Option<(&'a str, u32)> {
    let (path, line) = location.rsplit_once(':')?;
    let in_workspace = path.strip_prefix(workspace.trim_end_matches('/')).filter(|_| !workspace.is_empty());
    let in_checkout =
        || CHECKOUT.captures(path).filter(|found| found[1] == found[2]).map(|found| &path[found[0].len()..]);
    let relative = in_workspace.and_then(|rest| rest.strip_prefix('/')).or_else(in_checkout).unwrap_or(path);
    (!relative.starts_with('/') && !relative.contains('@'))
        .then_some((relative.trim_start_matches("./"), line.parse().ok()?))
}

fn escape_message(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn escape_property(text: &str) -> String {
    escape_message(text).replace(':', "%3A").replace(',', "%2C")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_in_the_checkout_gets_an_annotation_on_its_line() {
        for (location, expected) in [
            ("/src/shop/test/a.go:7", Some(("test/a.go", 7))),
            ("/home/runner/work/shop/shop/test/a.go:7", Some(("test/a.go", 7))),
            ("/__w/shop/shop/a.go:7", Some(("a.go", 7))),
            ("./test/a.go:7", Some(("test/a.go", 7))),
            ("/src/shop-2/a.go:7", None),
            ("/home/runner/go/pkg/mod/example.test/kit@v1.0.0/a.go:7", None),
            ("example.test/kit@v1.0.0/a.go:7", None),
        ] {
            assert_eq!(place_in_the_repository(location, "/src/shop"), expected, "{location}");
        }
    }
}
