//! `make test-pages`: the HTML report and the triage page in real Chromium. The screenshots stay among each test's logs.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::runs::{Spec, junit, put};
use harness::*;

const WIDTHS: [u32; 2] = [1280, 390];
const HOSTILE: &str =
    "</style><script>alert(1)</script><img src=x onerror=alert(2)>\"' onfocus=alert(3) \u{202e}\u{1b}[2J";

fn page(name: &str, command: &str, inputs: &[PathBuf]) -> PathBuf {
    let path = logs().join(format!("{name}.html"));
    std::fs::write(&path, Command::new(&*DEFLAKE).args([command, "-o", "html"]).args(inputs).succeed()).unwrap();
    path
}

/// Fifty specs, of which every fifth fails. Names, steps, failures and logs all have markup and a very long word.
fn hostile_run(folder: &Path) {
    let text = format!("{} {}", HOSTILE.replace('\u{1b}', ""), "W".repeat(150));
    let at = |minute: usize| format!("03/04/26 05:{minute:02}:00.000");
    let spec = |number: usize| {
        let cluster = format!("spec-c{number}x");
        let line = |minute| format!("E0304 05:{minute:02}:00.000000 1 a.go:1] failed: {HOSTILE} {text}\n");
        put(
            folder,
            &format!("clusters/{cluster}/machines/m/kubelet.log"),
            (number..=number + 9).map(line).collect::<String>(),
        );
        Spec {
            name: format!("Spec {number} {text}"),
            namespace: text.clone(),
            cluster,
            start: at(number),
            failure: number.is_multiple_of(5).then(|| (at(number + 5), at(number + 9), format!("Timed out: {text}"))),
        }
    };
    put(folder, "junit.xml", junit(&(0..50).map(spec).collect::<Vec<_>>()));
}

/// A recorded run, with its recording if it has one.
fn real_run(name: &str) -> PathBuf {
    let folder = scratch(&format!("{name}/artifacts"));
    let unpack = |archive: PathBuf, to: &Path| Command::new("tar").arg("-xJf").arg(archive).arg("-C").arg(to).succeed();
    unpack(repository(&format!("tests/runs/{name}.tar.xz")), folder.parent().unwrap());
    let recording = repository(&format!("tests/recordings/{name}.tar.xz"));
    if recording.exists() {
        unpack(recording, &folder.join("deflake"));
    }
    folder
}

fn expect_inert_and_no_wider_than_the_window(browser: &mut Browser) {
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img, [onfocus], [onerror]').length"), 0);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    let requests = browser.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent").count();
    assert_eq!(requests, 1, "only the page itself is loaded");
}

fn visible(browser: &mut Browser, selector: &str) -> u64 {
    browser
        .evaluate(&format!("[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility()).length"))
        .as_u64()
        .unwrap()
}

/// How many rows of the index end within the first screen, which is 900 pixels high.
fn rows_on_the_first_screen(browser: &mut Browser) -> u64 {
    let rows = "[...document.querySelectorAll('.index li')].filter(it => it.getBoundingClientRect().bottom <= innerHeight).length";
    browser.evaluate(rows).as_u64().unwrap()
}

fn shown_text(browser: &mut Browser) -> String {
    text(&browser.evaluate("document.body.innerText")).into()
}

/// Follows the link to the first failure with the keyboard alone, reloads the page, and opens the first excerpt.
fn follow_a_link_and_reload(browser: &mut Browser) {
    let lanes = visible(browser, ".chart details");
    browser.press("Tab");
    browser.press("Enter");
    wait_until("the link to lead to its failure", || browser.evaluate("location.hash") == "#failure-1");
    browser.reload();
    assert!(visible(browser, ".chart details") < lanes);
    assert_eq!((visible(browser, "main section"), visible(browser, ".axis"), visible(browser, ".cited")), (1, 1, 0));
    assert_eq!(browser.evaluate("document.querySelector(':target').getBoundingClientRect().top < 100"), true);

    browser.evaluate("[...document.querySelectorAll('.rows summary')].find(it => it.checkVisibility()).focus()");
    browser.press("Enter");
    assert_eq!(visible(browser, ".cited"), 1);
}

#[test]
fn the_report_opens_with_its_failures_and_a_link_to_one_survives_a_reload() {
    in_lab(|| {
        hostile_run(&scratch("hostile"));
        let pages = [("hostile", scratch("hostile"), 10), ("real", real_run("faults-workload"), 22)];
        let mut browser = Browser::start();
        for (name, page, failures) in
            pages.map(|(name, run, failures)| (name, page(name, "diagnose", &[run]), failures))
        {
            for width in WIDTHS {
                browser.open(&page, width);
                browser.screenshot(&format!("{name}-{width}"), 1400);
                assert_eq!(visible(&mut browser, ".index li"), failures);
                let expected = if width == WIDTHS[0] { failures } else { failures.min(13) };
                assert!(rows_on_the_first_screen(&mut browser) >= expected, "{name} at {width}");
                follow_a_link_and_reload(&mut browser);
                expect_inert_and_no_wider_than_the_window(&mut browser);
                let cited = "[...document.querySelectorAll('.cited')].find(it => it.checkVisibility()).textContent";
                assert_eq!(text(&browser.evaluate(cited)).contains("<script>alert(1)"), name == "hostile");
                browser.screenshot(&format!("{name}-{width}-failure"), 1400);
            }
        }
    });
}

#[test]
fn a_green_run_shows_nothing_red() {
    in_lab(|| {
        let (page, mut browser) = (page("green", "diagnose", &[real_run("green-five-specs")]), Browser::start());
        for width in WIDTHS {
            browser.open(&page, width);
            browser.screenshot(&format!("green-{width}"), 1400);
            assert!(shown_text(&mut browser).starts_with("Verdict: Passed."));
            assert!(visible(&mut browser, ".bars i") > 0);
            assert_eq!(visible(&mut browser, ".bars .failing, .index li"), 0);
            expect_inert_and_no_wider_than_the_window(&mut browser);
        }
    });
}

/// Five runs of one spec. It fails in the second and the fourth, and passes on a retry in the fifth.
fn intermittent_runs() -> Vec<PathBuf> {
    let run = |day: usize| {
        let at = |minute: usize| format!("03/0{day}/26 05:{minute:02}:00.000");
        let failure = [2, 4, 5].contains(&day).then(|| (at(1), at(2), "The moon is in the wrong phase".into()));
        let mut results = junit(&[Spec { name: "Moon".into(), start: at(0), failure, ..Spec::default() }]);
        if day == 5 {
            let retry = format!("Attempt #1 Failed.  Retrying @ {0}\n> Enter [It] Moon @ {0}\n</system-err>", at(3));
            results = regex::Regex::new("(?s)<failure>.*</failure>")
                .unwrap()
                .replace(&results, "")
                .replace("</system-err>", &retry);
        }
        let folder = scratch(&format!("days/{day}"));
        put(&folder, "junit.xml", results);
        folder
    };
    (1..=5).map(run).collect()
}

#[test]
fn an_intermittent_group_and_a_retry_are_shown_as_such() {
    in_lab(|| {
        let runs = intermittent_runs();
        let (triage, report) = (page("intermittent", "triage", &runs), page("retry", "diagnose", &runs[4..]));
        let mut browser = Browser::start();
        for width in WIDTHS {
            browser.open(&triage, width);
            browser.screenshot(&format!("intermittent-{width}"), 900);
            let cells = browser.evaluate("[...document.querySelectorAll('td')].map(it => it.textContent).join('')");
            assert_eq!(cells, ".1.1~");
            expect_inert_and_no_wider_than_the_window(&mut browser);

            browser.open(&report, width);
            browser.screenshot(&format!("retry-{width}"), 900);
            let shown = shown_text(&mut browser);
            assert!(shown.lines().next().unwrap().contains("retry") && shown.contains("wrong phase"), "{shown}");
            expect_inert_and_no_wider_than_the_window(&mut browser);
        }
    });
}

#[test]
fn the_triage_page_opens_with_its_groups_and_keeps_hostile_text_as_text() {
    in_lab(|| {
        let hostile = ["<img src=x onerror=alert(4)>", "2"].map(|name| scratch(&format!("runs/{name}")));
        for folder in &hostile {
            hostile_run(folder);
        }
        let real = ["faults-management", "faults-workload", "green-self-hosted", "red-image-gc"].map(real_run);
        let mut browser = Browser::start();
        for (name, page) in [("hostile", page("hostile", "triage", &hostile)), ("real", page("real", "triage", &real))]
        {
            for width in WIDTHS {
                browser.open(&page, width);
                browser.screenshot(&format!("{name}-{width}"), 1400);
                assert!(rows_on_the_first_screen(&mut browser) >= visible(&mut browser, ".index li").min(10));
                browser.press("Tab");
                browser.press("Enter");
                wait_until("the link to lead to its group", || browser.evaluate("location.hash") != "");
                browser.reload();
                assert_eq!(visible(&mut browser, "section:target"), 1);
                expect_inert_and_no_wider_than_the_window(&mut browser);
                browser.screenshot(&format!("{name}-{width}-group"), 900);
            }
        }
    });
}
